"""Timing, peak memory and tables."""

import multiprocessing
import statistics
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import psutil


def seconds(call, patience=3.0, most=200):
    """The median time of ``call``, which is repeated for about ``patience`` seconds."""
    times = []
    while sum(times) < patience and len(times) < most:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def peak_mebibytes(call, every=0.002):
    """How far the process's resident memory rises during ``call``, sampled ``every`` so many seconds."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch():
        while not done.wait(every):
            samples.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        call()
    finally:
        done.set()
        watcher.join()
    return (max(*samples, process.memory_info().rss) - samples[0]) / 2**20


def first_cost(fit):
    """The seconds and the peak memory of one ``fit``."""
    started = time.perf_counter()
    memory = peak_mebibytes(fit)
    return time.perf_counter() - started, memory


def fit_cost(fit, first=None):
    """The median seconds and the peak memory of ``fit``, whose `first_cost` may be known. A slow one runs only once."""
    once, memory = first or first_cost(fit)
    return once if once > 2 else seconds(fit, patience=1), memory


def isolated(function, *arguments):
    """Call ``function`` in a new process, so that no library inherits another's threads or memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _send_all(pipe, generate, *arguments):
    for item in generate(*arguments):
        pipe.send(item)


def watched(generate, *arguments, patience=None):
    """The last item of a generator run in a new process, or None if its second takes over ``patience`` seconds."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_all, args=(sender, generate, *arguments))
    process.start()
    sender.close()
    items = []
    try:
        while len(items) != 1 or receiver.poll(patience):
            items.append(receiver.recv())
        process.kill()
        return None
    except EOFError:
        process.join()
        if process.exitcode:
            raise RuntimeError(f"{generate.__name__}{arguments} failed") from None
        return items[-1] if items else None
    finally:
        process.join()


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.2g}".rstrip(".") if value < 10 else f"{value:.0f}"


def mean_row(columns, width):
    """A last row with the geometric means of some columns, given as ``{position: ratios}``."""
    means = {at: f"**{figure(statistics.geometric_mean(ratios))}**" for at, ratios in columns.items()}
    return ["**Geometric mean**", *(means.get(at, "") for at in range(1, width))]


def table(header, rows):
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
