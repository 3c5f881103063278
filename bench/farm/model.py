"""A real model's compile request, which the benchmarks replay without PyTorch."""

import subprocess
import sys
from pathlib import Path

import msgpack


def add_arguments(parser):
    help = "a file that the option request_dir saved; without one, BERT-base at 128 tokens is captured"
    parser.add_argument("--request", type=Path, help=help)


class Model:
    def __init__(self, farm, arguments):
        if (file := arguments.request) is None:
            coordinator = farm.serve()
            subprocess.run([sys.executable, __file__, coordinator.url, farm.directory / "requests"], check=True)
            coordinator.stop()
            [file] = (farm.directory / "requests").iterdir()
        saved = msgpack.unpackb(file.read_bytes())
        self._request = saved["request"]
        #: The answer to `Trace`, for a graph that the native tracer declines.
        self.traced = msgpack.packb(saved.get("traced"))
        nodes = len(self._request["program"]["graph"]["nodes"])
        print(f"request: {nodes} ops, {len(self.request()) / 1024:.0f} KiB")

    def request(self, **options):
        return msgpack.packb(self._request | {"options": options})


def _capture_bert(url, directory):
    import torch
    import transformers

    bert = transformers.BertModel(transformers.BertConfig()).eval()
    options = {"url": url, "request_dir": directory, "strict": True}
    with torch.no_grad():
        torch.compile(bert, backend="fxfarm", options=options)(torch.zeros(1, 128, dtype=torch.long))


if __name__ == "__main__":
    _capture_bert(*sys.argv[1:])
