"""How the package's modules import each other."""

import graphlib
import subprocess
import sys

import grimp
import pytest

HEAVY = {"torch", "transformers", "open_clip", "vllm", "openai"}


def test_no_modules_import_each_other_in_a_cycle():
    # grimp also counts the imports inside functions and under TYPE_CHECKING.
    graph = grimp.build_graph("circles", cache_dir=None)
    imports = {module: sorted(graph.find_modules_directly_imported_by(module)) for module in sorted(graph.modules)}
    assert "circles.reporting.report" in imports["circles.workflow.job"]
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(f"These modules form a cycle: {' imports '.join(reversed(error.args[1]))}", pytrace=False)


def test_finding_the_back_ends_loads_no_heavy_library():
    program = (
        "import sys; from circles.models.registry import ENCODERS, MODELS; "
        "print(*MODELS.built_in, *ENCODERS.built_in); print(*sys.modules)"
    )
    backends, modules = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert {"open_clip", "openai", "transformers", "vllm"} <= set(backends.split())
    assert not HEAVY & set(modules.split())
