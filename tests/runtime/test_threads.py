import threading

import pytest

from widemargin.runtime import threads


def test_nested_maps_keep_their_order():
    with threads.using(4):
        table = threads.parallel_map(lambda i: threads.parallel_map(lambda j: i * j, range(5)), range(6))
    assert table == [[i * j for j in range(5)] for i in range(6)]


def test_one_job_means_the_calling_thread_alone():
    with threads.using(1):
        assert set(threads.parallel_map(lambda _: threading.get_ident(), range(50))) == {threading.get_ident()}


def test_a_failure_is_raised_and_stops_the_rest():
    done = []

    def work(item):
        if item == 3:
            raise KeyError(item)
        done.append(item)
        threading.Event().wait(0.001)

    with threads.using(2), pytest.raises(KeyError):
        threads.parallel_map(work, range(5000))
    assert len(done) < 2500


def test_a_worker_of_a_parallel_search_takes_only_its_share(monkeypatch):
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)  # which another test's cluster may have left
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (threads.thread_count(None), threads.thread_count(3)) == (1, 3)


@pytest.mark.parametrize("count", [0, 1, 7, 1000])
def test_slices_cover_each_index_once(count):
    seen = []
    with threads.using(3):
        threads.in_slices(lambda part: seen.extend(range(count)[part]), count, seconds=0.3, grain=4)
    assert sorted(seen) == list(range(count))


@pytest.mark.parametrize("count", [0, 1, 7, 1000])
@pytest.mark.parametrize("seconds", [0.0, 0.3])
def test_slices_in_turn_cover_each_index_in_order(count, seconds):
    seen = [index for part in threads.in_turn(count, seconds, grain=4) for index in range(count)[part]]
    assert seen == list(range(count))


def test_work_of_one_slice_still_meets_a_checkpoint():
    with threads.using(1), threads.until(-float("inf")):
        with pytest.raises(threads.OutOfTimeError):
            threads.in_slices(lambda _: None, 100, seconds=0.01)
        with pytest.raises(threads.OutOfTimeError):
            list(threads.in_turn(100, seconds=0.01))
