"""Builds the plugins for NCCL and libfabric, as clients of the library. setup.py runs this."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from setuptools.errors import CompileError

HERE = Path("csrc", "plugins")
FLAGS = ["-std=gnu11", "-O2", "-fvisibility=hidden", "-D_GNU_SOURCE"]


def _has_libfabric(compiler: Any, temporary: Path) -> bool:
    probe = temporary / "has_libfabric.c"
    probe.write_text(
        "#if !__has_include(<rdma/providers/fi_prov.h>)\n#error no libfabric, so no MPI\n#endif\n"
    )
    try:
        compiler.compile([str(probe)], output_dir=str(temporary))
    except CompileError:
        return False
    return True


def build(compiler: Any, temporary: Path, prefix: Path) -> Iterator[tuple[Path, Path]]:
    """Yields each plugin, and its place under `prefix`, which has the library and its header already."""
    plugins: list[tuple[str, str, str, list[str]]] = [("nccl", "libnccl-net-mrcudp.so", "$ORIGIN", [])]
    if _has_libfabric(compiler, temporary):
        # libfabric opens every provider in a folder, so this one has its own.
        plugins.append(("fabric", "libfabric/libmrc-fi.so", "$ORIGIN/..", ["fabric"]))
    for folder, name, library_path, libraries in plugins:
        sources = [*sorted(HERE.glob("*.c")), *sorted((HERE / folder).glob("*.c"))]
        objects = compiler.compile(
            list(map(str, sources)),
            output_dir=str(temporary),
            include_dirs=[str(prefix / "include")],
            extra_postargs=FLAGS,
        )
        built = temporary / Path(name).name
        compiler.link_shared_object(
            objects,
            str(built),
            libraries=["mrc-transport", "pthread", *libraries],
            library_dirs=[str(prefix / "lib")],
            runtime_library_dirs=[library_path],
            # Both hosts unload their plugins, while closes may still be under way.
            extra_postargs=["-Wl,-z,nodelete"],
        )
        yield built, prefix / "lib" / name
