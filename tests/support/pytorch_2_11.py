"""The tests that cannot pass with PyTorch 2.11, among the files that docs/install.md lists as checked."""

import pytest
import torch
from torch.utils._dtype_abbrs import dtype_abbrs

#: For each reason, the starts of the tests' ids.
SKIPPED = {
    "Dynamo always runs": (
        "frames/test_files.py",
        "frames/test_known.py",
        "frames/test_pairs.py",
        "frames/test_programs.py",
        "derived/test_higher_order.py::test_a_frame_that_was_loaded_without_dynamo",
        "inductor/test_programs.py::test_a_setting_is_passed_on_and_named_by_explain",
        "inductor/test_sharing.py::test_a_lost_piece_is_built_again",
        "inductor/test_sharing.py::test_a_hit_tunes_nothing",
    ),
    "there is no aot_compile": (
        "backend/test_ahead_of_time.py::test_aot_compile_saves",
        "passes/test_passes_always_run.py::test_aot_compile",
    ),
    "a transform around a compiled function runs it eagerly": (
        "derived/test_transforms.py::test_around",
        "derived/test_transforms.py::test_a_batch_of_hessians",
        "derived/test_transforms.py::test_gradients_per_sample",
        "derived/test_transforms.py::test_a_jacobian_finds",
        "derived/test_transforms.py::test_autograd_around_a_vmap",
        "derived/test_transforms.py::test_a_custom_function_keeps_its_gradient_below",
        "derived/test_transforms.py::test_a_graph_that_writes_to_an_input",
    ),
    "weights are not frozen": (
        "products/test_frozen.py::test_batch_norm_is_folded",
        "products/test_frozen.py::test_three_by_three_convolutions",
        "products/test_frozen_updates.py",
    ),
    "the native tracer declines it": (
        "frontend/test_programs.py::test_a_custom_function_keeps_its_own_gradient",
        "frontend/test_programs.py::test_a_custom_function_gets_zeros",
        "frontend/test_rules.py::test_rules_on_other_layouts[joining]",
        "frontend/test_rules.py::test_rules_on_other_layouts[pooling]",
        "numerics/test_random.py::test_the_native_tracer_draws_new_tensors",
    ),
    "a shape rule gives other strides than eager's": (
        "frontend/test_programs.py::test_the_fused_layers_of_torch_nn",
        "numerics/test_random.py::test_the_clients_tracer_draws_new_tensors",
    ),
    "eager rounds the parameter of softshrink otherwise": (
        "numerics/test_scalars.py::test_numbers_are_rounded_where_eager_rounds_them[client]",
    ),
    "Dynamo breaks the graph, or compiles it again": (
        "cache/test_programs.py::test_a_key_holds_variants",
        "frontend/test_exported.py::test_the_module_of_a_program_compiles_once",
        "frontend/test_optimizers.py::test_a_step[Adamax-False]",
    ),
    "PyTorch cannot run or trace it": (
        "conformance/test_edges.py::test_sizes_that_are_zero_only_at_run_time",
        "conformance/test_programs.py::test_numbers_read_from_tensors_compile_without_fullgraph[<lambda>0]",
        "conformance/test_programs.py::test_numbers_read_from_tensors_compile_without_fullgraph[<lambda>1]",
        "conformance/test_scans.py::test_one_compile_serves_every_length_with_its_gradients[decaying]",
        "conformance/test_scans.py::test_the_gradients_of_a_scan_inside_a_scan",
        "conformance/test_scans.py::test_an_associative_scan",
        "conformance/test_scans.py::test_a_scan_over_nothing",
        "conformance/test_scans.py::test_they_are_cached",
    ),
    "Inductor lacks what the test uses": (
        "inductor/test_programs.py::test_what_must_not_be_shared[aten_distributed",
        "passes/test_python_passes.py::test_a_pattern_over_forward_and_backward",
        "passes/test_python_passes.py::test_a_pass_can_ask_whether",
        "passes/test_python_passes.py::test_inductors_timing_is_the_default",
    ),
}


def adapt(items):
    # Tests use this dtype because the IR lacks it. Without a short name, Dynamo cannot print their graphs.
    dtype_abbrs.setdefault(torch.bits8, "b8")
    for item in items:
        for reason, starts in SKIPPED.items():
            if item.nodeid.removeprefix("tests/").startswith(starts):
                item.add_marker(pytest.mark.skip(reason=f"with PyTorch 2.11, {reason}"))
