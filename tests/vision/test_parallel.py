import subprocess
import sys
import threading

import pytest

from dark2onnx.vision.parallel import WorkQueue, ahead, in_order


def test_jobs_run_side_by_side_and_come_back_in_order():
    both = threading.Barrier(2, timeout=30)  # which one job at a time would break
    works = [lambda: 0, lambda: (both.wait(), 1)[1], lambda: (both.wait(), 2)[1], lambda: 1 / 0, lambda: 4]
    outcomes = []
    with pytest.raises(ZeroDivisionError):
        outcomes.extend(in_order(lambda work: work(), works, threads=2))
    assert outcomes == [0, 1, 2]


def test_a_thread_can_go_on_after_the_main_one_has_ended():
    script = """if True:
        import threading
        from dark2onnx.vision.parallel import in_order
        def late():
            threading.main_thread().join()
            print(*in_order(int, [0] * 3, threads=2))
        threading.Thread(target=late).start()
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0 0 0\n"


def test_a_full_queue_loses_no_outcome_to_a_later_error():
    with WorkQueue(2) as queue:
        assert queue.put(int, "1") == queue.put(int, "x") == []
        assert queue.put(int, "3", size=1 << 40) == [1]
        with pytest.raises(ValueError, match="x"):
            next(queue.drain())


def test_a_generator_that_runs_ahead_gives_its_items_and_then_its_error():
    def failing():
        yield from range(30)
        raise KeyError

    items = []
    with pytest.raises(KeyError):
        items.extend(ahead(failing()))
    assert items == list(range(30))
