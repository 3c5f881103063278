"""Starts each architecture of the census in two processes, and prints whether the second needed Dynamo.

That process then edits the model in many ways, one at a time. A frame that still loads must give eager's result, or
that of a new trace. The exit status is 1 if one does not.
"""

import argparse
import concurrent.futures
import os
import random
import sys
import warnings
from unittest import mock

from support import processes
from support.farm import own_embedded_farm


class WouldTrace(BaseException):
    pass


def prepare(name, training):
    import census
    import torch
    import transformers

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    torch.set_grad_enabled(training)
    torch.manual_seed(0)
    class_name, config, make_inputs = census.ARCHITECTURES[name]
    model_class = getattr(transformers, class_name)
    model = model_class(model_class.config_class(**config)).train(training)
    model, inputs = model.bfloat16() if name.endswith("bfloat16") else model, make_inputs(2, 10)

    def call(function):
        torch.manual_seed(0)
        return [each.detach() for each in function(**inputs).values() if isinstance(each, torch.Tensor)]

    return model, call


def start(name, training):
    """Gives the outputs, and why Dynamo ran."""
    import fxfarm
    import torch
    from torch._dynamo import convert_frame

    model, call = prepare(name, training)
    with mock.patch.object(convert_frame, "compile_frame", wraps=convert_frame.compile_frame) as tracer:
        outputs = call(torch.compile(model, backend="fxfarm"))
    reasons = {report.traced_because for report in fxfarm.reports()} - {None}
    reasons = reasons or {f"{each.args[0].co_name}, which has no graph" for each in tracer.call_args_list}
    return [each.float().nan_to_num().tolist() for each in outputs], sorted(reasons)


def stale_edits(name, count):
    """Gives the number of edits that it has made, and the names of those that a stale frame has survived."""
    import torch
    from support.edits import edits_of
    from torch._dynamo import convert_frame

    model, call = prepare(name, training=False)
    edits, stale = list(edits_of(model, lambda: call(model))), []
    edits = random.Random(0).sample(edits, min(count, len(edits)))
    tolerance = 0.1 if name.endswith("bfloat16") else 1e-3

    def is_result_of(function, outputs):
        try:
            torch.testing.assert_close(outputs, call(function), rtol=tolerance, atol=tolerance, equal_nan=True)
        except Exception:
            return False
        return True

    for what, edit in edits:
        torch.compiler.reset()
        with edit:
            try:
                with mock.patch.object(convert_frame, "compile_frame", side_effect=WouldTrace):
                    outputs = call(torch.compile(model, backend="fxfarm", options={"cache": "read-only"}))
            except WouldTrace:
                continue
            # A model may ask whether it is being compiled, and then not read what eager reads.
            torch.compiler.reset()
            if not (is_result_of(model, outputs) or is_result_of(torch.compile(model, backend="eager"), outputs)):
                stale.append(what)
    return len(edits), stale


def survey(name, modes, edits):
    reasons = []
    for training in modes:
        (first, _), (second, why) = processes.run(start, name, training), processes.run(start, name, training)
        assert first == second, f"{name} gives another result in the second process"
        reasons += why
    made, stale = processes.run(stale_edits, name, edits) if edits and not reasons else (0, [])
    print(f"{name}:", "; ".join(dict.fromkeys(reasons)) or "level 0", *(f"STALE {each}" for each in stale), flush=True)
    return not reasons, made, len(stale)


def main():
    import census

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(census.ARCHITECTURES), help="architectures; by default all")
    parser.add_argument("--train", action="store_true", help="in training as well as in inference")
    parser.add_argument("--edits", type=int, default=40, help="how many to try on each architecture")
    args = parser.parse_args()
    processes.forked.set_forkserver_preload(["support.warm_up", "transformers.modeling_utils", "census"])
    modes = (False, True) if args.train else (False,)
    with own_embedded_farm(), concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda name: survey(name, modes, args.edits), args.names))
    hits, edits, stale = map(sum, zip(*results, strict=True))
    print(f"{len(results)} architectures: {hits} start at level 0. {edits} edits: {stale} stale")
    return bool(stale)


if __name__ == "__main__":
    sys.exit(main())
