from octa_rt.core.free_memory import _cgroup_limits


def test_the_limits_of_a_container_and_of_a_cluster_job_in_it_are_found(tmp_path):
    files = {
        "proc/self/cgroup": "0::/slurm/job_7/step_0",
        "sys/fs/cgroup/memory.max": "9000",
        "sys/fs/cgroup/slurm/job_7/memory.max": "4000",
        "sys/fs/cgroup/slurm/job_7/step_0/memory.max": "max",
        "sys/fs/cgroup/slurm/job_8/memory.max": "10",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert sorted(_cgroup_limits(tmp_path)) == [4000, 9000]
