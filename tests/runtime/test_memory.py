import psutil
import pytest

from widemargin.runtime.memory import total_bytes

UNLIMITED_V1 = 9223372036854771712
TREES = {
    "version 2, on an ancestor": (
        "0::/slurm/job_7/step_0\n",
        {"slurm/memory.max": 9000, "slurm/job_7/memory.max": 4096, "slurm/job_7/step_0/memory.max": "max"},
    ),
    "version 2, beside a tighter sibling": ("0::/a/b\n", {"a/b/memory.max": 4096, "a/c/memory.max": 1}),
    "version 2, where the process is stalled": ("0::/a\n", {"a/memory.max": "max", "a/memory.high": 4096}),
    "version 1, on an ancestor": (
        "5:cpu,cpuacct:/other\n4:hugetlb,memory:/slurm/job:7/step_0\n0::/\n",
        {
            "memory/memory.limit_in_bytes": UNLIMITED_V1,
            "memory/other/memory.limit_in_bytes": 1,
            "memory/slurm/job:7/memory.limit_in_bytes": 4096,
            "memory/slurm/job:7/step_0/memory.limit_in_bytes": UNLIMITED_V1,
        },
    ),
    "a container that sees only its own cgroup": ("4:memory:/docker/abc\n", {"memory/memory.limit_in_bytes": 4096}),
    "a cgroup outside the namespace": ("0::/../other\n", {"memory.max": 4096, "../other/memory.max": 1}),
    "a list that cannot be read": ("nonsense\n", {"memory.max": 4096}),
}


@pytest.mark.parametrize("name", TREES)
def test_the_least_limit_up_the_tree_holds(name, tmp_path):
    membership, limits = TREES[name]
    files = {f"sys/fs/cgroup/{path}": f"{limit}\n" for path, limit in limits.items()}
    for path, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert total_bytes(tmp_path) == 4096


def test_without_cgroups_the_machine_is_the_limit(tmp_path):
    assert total_bytes(tmp_path) == psutil.virtual_memory().total
