import threading
import time

import pytest

from octa_rt.core.job import Job


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_tasks_side_by_side_keep_to_the_jobs_threads(threads):
    lock, busy, counts = threading.Lock(), set(), []

    def work(number):
        with lock:
            busy.add(threading.get_ident())
            counts.append(len(busy))
        time.sleep(0.001)
        with lock:
            busy.remove(threading.get_ident())
        return number

    def task(job):
        return [work(0), *job.map(lambda n: job.map(work, [n, n]), range(8))]

    job = Job(threads)
    with job.meanwhile(task) as result:
        assert task(job) == result() == [0, *([n, n] for n in range(8))]
    assert max(counts) <= threads


def test_a_failure_on_either_side_leaves_the_job_its_cores():
    job, together = Job(2), threading.Barrier(2)
    with (
        pytest.raises(ZeroDivisionError),
        job.meanwhile(lambda job: job.map(lambda n: 1 / n, [1, 0])) as result,
    ):
        result()
    with pytest.raises(ZeroDivisionError), job.meanwhile(lambda job: job.map(abs, range(99))):
        job.map(lambda n: 1 / n, [0, 1])
    assert sorted(job.map(lambda _: together.wait(60), "ab")) == [0, 1]
