"""A decode worker gets a request's pages of KV cache from a prefill worker, into whichever pages it has free.

python kv_cache.py prefill PORT
python kv_cache.py decode HOST:PORT

The first request is pushed with write_blocks. The second is pulled with read_blocks, which the prefill
worker's Python takes no part in.
"""

import sys

import numpy as np

import mrc

PAGES, PAGE_SIZE, PAGES_PER_REQUEST = 512, 32768, 100
TOKEN, PAGE_TABLE = 1, 2  # tags


def prefill(port: int) -> None:
    cache = np.repeat(np.arange(PAGES, dtype=np.uint16), PAGE_SIZE // 2)  # each page holds its own number
    pages = np.random.default_rng().choice(PAGES, PAGES_PER_REQUEST, replace=False)
    with mrc.Endpoint(port=port) as endpoint:
        endpoint.register(cache, name="cache", access="r")
        print(f"listening on port {endpoint.port}", flush=True)
        decoder = endpoint.accept(timeout=60)
        theirs = mrc.RemoteRegion.from_token(decoder.recv(tag=TOKEN).wait(timeout=60))
        free_pages = np.frombuffer(decoder.recv(tag=PAGE_TABLE).wait(timeout=60), np.int64)
        decoder.write_blocks(cache, theirs, pages, free_pages, block_size=PAGE_SIZE, notify=1)
        decoder.send(pages, tag=PAGE_TABLE)
        decoder.recv().wait(timeout=60)  # it has finished with our pages


def decode(address: str) -> None:
    cache = np.zeros((PAGES, PAGE_SIZE // 2), np.uint16)
    pushed, pulled = np.random.default_rng().choice(PAGES, (2, PAGES_PER_REQUEST), replace=False)
    with mrc.Endpoint() as endpoint:
        prefiller = endpoint.connect(address, retry=True)
        prefiller.send(endpoint.register(cache).token, tag=TOKEN)
        prefiller.send(pushed, tag=PAGE_TABLE)
        request = prefiller.notification(timeout=60).value
        pages = np.frombuffer(prefiller.recv(tag=PAGE_TABLE).wait(timeout=60), np.int64)
        print(
            f"request {request} was pushed: {(cache[pushed] == pages[:, None]).all(axis=1).sum()} pages right"
        )
        prefiller.read_blocks(prefiller.region("cache"), cache, pages, pulled, block_size=PAGE_SIZE).wait(60)
        print(f"request 2 was pulled: {(cache[pulled] == pages[:, None]).all(axis=1).sum()} pages right")
        prefiller.send(b"done")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["prefill", port]:
            prefill(int(port))
        case ["decode", address]:
            decode(address)
        case _:
            sys.exit(__doc__)
