"""Builds the C library and the extensions; everything else is in pyproject.toml."""

import runpy
import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext

BUILD = "mrc/_transport/build.py"
PLUGINS = "csrc/plugins/build.py"
LIBRARY = "libmrc-transport.so"
SONAME = f"{LIBRARY}.0"
PKG_CONFIG = """prefix=${{pcfiledir}}/../..
libdir=${{prefix}}/lib
includedir=${{prefix}}/include

Name: mrc-transport
Description: Multipath Reliable Connection over UDP sockets
Version: {version}
Cflags: -I${{includedir}}
Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} -lmrc-transport
"""


class BuildWithLibrary(build_ext):
    """Makes the package a prefix, with lib/ and include/, before the extensions that link to it."""

    def run(self) -> None:
        self.prefix = Path("mrc") if self.inplace else Path(self.build_lib, "mrc")
        super().run()

    def build_extensions(self) -> None:
        protocol = self.build_library()
        for plugin in runpy.run_path(PLUGINS)["build"](self.compiler, Path(self.build_temp), self.prefix):
            self.place(*plugin)
        for extension in self.extensions:
            extension.library_dirs.append(str(self.prefix / "lib"))
            if "mrc-transport" not in extension.libraries:
                extension.extra_objects += protocol
        super().build_extensions()

    def build_library(self) -> list[str]:
        """Returns the objects of the protocol, which the simulator shares."""
        build, version = runpy.run_path(BUILD), self.distribution.get_version()
        protocol, runtime = (
            self.compiler.compile(
                build["sources"](*layers),
                output_dir=self.build_temp,
                macros=[("MRC_VERSION", f'"{version}"')],
                include_dirs=build["INCLUDE_DIRS"],
                extra_postargs=build["FLAGS"],
            )
            for layers in (build["PROTOCOL"], ("os", "runtime", "coll/api"))
        )
        built = Path(self.build_temp, SONAME)
        self.compiler.link_shared_object(
            protocol + runtime,
            str(built),
            libraries=["m", "pthread", "dl"],
            # Its threads and its signal handler may outlive whoever loaded it.
            extra_postargs=[f"-Wl,-soname,{SONAME}", "-Wl,-z,nodelete"],
        )
        # A wheel holds no symbolic links, so the name that linkers look for is a copy.
        self.place(built, self.prefix / "lib" / SONAME)
        self.place(built, self.prefix / "lib" / LIBRARY)
        for header in build["HEADER"], build["GROUP_HEADER"]:
            self.place(header, self.prefix / "include" / "mrc" / header.name)
        description = Path(self.build_temp, "mrc-transport.pc")
        description.write_text(PKG_CONFIG.format(version=version))
        self.place(description, self.prefix / "lib" / "pkgconfig" / description.name)
        return list(protocol)

    def place(self, source: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # a running process may have it mapped
        shutil.copy(source, target)


setup(
    ext_modules=[runpy.run_path(BUILD)["calls"]()],
    cffi_modules=[f"{BUILD}:binding", f"{BUILD}:simulator"],
    cmdclass={"build_ext": BuildWithLibrary},
)
