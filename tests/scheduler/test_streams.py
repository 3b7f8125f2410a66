import asyncio
import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import partita
from tests.support.probe import PATIENCE_S, Events, Probe, batch, failing_at, number_of, through


async def camera(count=None):
    for number in itertools.islice(itertools.count(), count):
        await anyio.lowlevel.checkpoint()
        yield batch(number)


class Silent:
    """An async source that never delivers."""

    def __aiter__(self):
        return self

    async def __anext__(self):
        await anyio.sleep_forever()


async def in_order(source):
    async with partita.Engine(through(Probe("a"), Probe("b"))) as engine, engine.stream(source) as results:
        assert [number_of(outputs) async for outputs in results] == list(range(40))


async def early_exit():
    device = Probe("a")
    async with partita.Engine(through(device)) as engine:
        async with engine.stream(map(batch, itertools.count())) as results:
            assert number_of(await anext(results)) == 0
        async with engine.stream([batch(7)]) as results:
            assert [number_of(outputs) async for outputs in results] == [7]
    assert device.open == 0


async def cancellation():
    device = Probe("a")
    with anyio.CancelScope() as scope:
        async with partita.Engine(through(device)) as engine, engine.stream(Silent()) as results:
            scope.cancel()
            await anext(results)
    assert (scope.cancelled_caught, device.open) == (True, 0)


async def device_failure():
    taken = []
    with pytest.raises(partita.PartitaError, match="a failed to dispatch s0: the cable is loose"):
        async with partita.Engine(through(Probe("a", failing_at("dispatch", 3)))) as engine:
            async with engine.stream(camera(4)) as results:
                async for outputs in results:
                    taken.append(number_of(outputs))
    assert taken == [0, 1, 2]


async def sync_source():
    await in_order(map(batch, range(40)))


async def async_source():
    await in_order(camera(40))


@pytest.mark.asyncio
@pytest.mark.parametrize("scenario", [sync_source, async_source, early_exit, cancellation, device_failure])
async def test_on_asyncio(scenario):
    await scenario()


@pytest.mark.parametrize("scenario", [sync_source, async_source, early_exit, cancellation])
def test_on_trio(scenario):
    anyio.run(scenario, backend="trio")


@pytest.mark.asyncio
async def test_the_loop_runs_while_a_device_works_and_a_cancelled_wait_loses_nothing():
    events = Events()
    device = Probe("a", lambda phase, _: phase == "dispatch" and events.wait("go"))
    async with partita.Engine(through(device)) as engine, engine.stream(camera(2)) as results:
        waiting = asyncio.ensure_future(anext(results))
        await anyio.wait_all_tasks_blocked()
        assert waiting.cancel()
        events["go"].set()
        async with asyncio.timeout(PATIENCE_S):
            assert [number_of(outputs) async for outputs in results] == [0, 1]


@pytest.mark.asyncio
async def test_two_streams_share_an_engine():
    async def consume(first):
        async with engine.stream(map(batch, range(first, first + 20))) as results:
            return [number_of(outputs) async for outputs in results]

    async with partita.Engine(through(Probe("a"), Probe("b"))) as engine:
        assert await asyncio.gather(consume(0), consume(100)) == [list(range(20)), list(range(100, 120))]


@pytest.mark.asyncio
async def test_an_error_in_the_callers_own_block_is_not_wrapped():
    with pytest.raises(KeyError):
        async with partita.Engine(through(Probe("a"))) as engine, engine.stream(Silent()):
            raise KeyError


@pytest.mark.parametrize("phase", ["prepare", "dispatch", "collect"])
def test_a_failure_comes_after_the_results_before_it_and_the_engine_lives_on(phase):
    with partita.Engine(through(Probe("a"), Probe("b", failing_at(phase, 3)))) as engine:
        results = engine.map(map(batch, range(9)))
        assert [number_of(next(results)) for _ in range(3)] == [0, 1, 2]
        with pytest.raises(partita.PartitaError, match=f"b failed to {phase} s1: the cable is loose"):
            next(results)
        assert number_of(engine.run(batch(4))) == 4


def test_the_sources_own_error_comes_in_its_place():
    def source():
        yield batch(0)
        raise ZeroDivisionError

    with partita.Engine(through(Probe("a"))) as engine:
        results = engine.map(source())
        assert number_of(next(results)) == 0
        with pytest.raises(ZeroDivisionError):
            next(results)


def test_a_list_needs_no_thread_and_its_bad_batch_comes_in_its_place():
    with partita.Engine(through(Probe("a"))) as engine:
        results = engine.map([batch(0), batch(1), {"y": 0}, batch(3)])
        assert [number_of(next(results)) for _ in range(2)] == [0, 1]
        assert "partita source" not in [thread.name for thread in threading.enumerate()]
        with pytest.raises(partita.PartitaError, match="no input 'y'"):
            next(results)
        assert list(results) == []


@pytest.mark.parametrize("ending", [KeyboardInterrupt, partita.PartitaError], ids=["ctrl-c", "close"])
def test_a_signal_that_comes_while_a_list_is_read_takes_effect_at_once(ending):
    class Interrupted(dict):
        def __getitem__(self, name):
            signal.raise_signal(signal.SIGINT)
            return super().__getitem__(name)

    with partita.Engine(through(Probe("a"))) as engine:
        closes = ending is partita.PartitaError
        before = signal.signal(
            signal.SIGINT, (lambda *_: engine.close()) if closes else signal.default_int_handler
        )
        try:
            with pytest.raises(ending):
                next(engine.map([batch(0), Interrupted(batch(1))]))
        finally:
            signal.signal(signal.SIGINT, before)


def test_closing_the_engine_stops_a_map_that_was_left_half_read():
    device = Probe("a")
    with partita.Engine(through(device)) as engine:
        results = engine.map(map(batch, itertools.count()))
        next(results)
    assert device.open == 0
    with pytest.raises(partita.PartitaError, match="closed"):
        next(results)


def test_a_failed_compile_frees_the_other_devices():
    good = Probe("a")
    plan = through(good, Probe("b", failing_at("compile", None)))
    with pytest.raises(partita.PartitaError, match="b failed to compile s1"), partita.Engine(plan):
        pass
    assert good.open == 0


def test_closing_from_another_thread_is_an_error_for_the_consumer_and_drops_what_waits():
    events, dispatched = Events(), []

    def hook(phase, number):
        events[phase, number].set()
        if phase == "dispatch":
            dispatched.append(number)
            events.wait("the consumer has its error")

    def consume():
        with pytest.raises(partita.PartitaError, match="closed"):
            list(engine.map(map(batch, range(100))))
        events["the consumer has its error"].set()

    with ThreadPoolExecutor() as pool:
        with partita.Engine(through(Probe("a", hook))) as engine:
            consumer = pool.submit(consume)
            events.wait(("dispatch", 0))
            events.wait(("prepare", 3))
        consumer.result()
    assert dispatched == [0]


@pytest.mark.asyncio
async def test_closing_the_engine_ends_a_stream_that_waits_for_its_source():
    streaming = asyncio.Event()

    async def consume():
        async with engine.stream(Silent()) as results:
            streaming.set()
            await anext(results)

    async with partita.Engine(through(Probe("a"))) as engine:
        consumer = asyncio.create_task(consume())
        await streaming.wait()
    with pytest.raises(partita.PartitaError, match="closed"):
        await asyncio.wait_for(consumer, PATIENCE_S)


@pytest.mark.asyncio
async def test_the_loop_runs_while_a_cancelled_compile_finishes():
    events, compiled = Events(), []

    def hook(phase, _):
        if phase == "compile":
            events["begun"].set()
            compiled.append(events.wait("go"))

    device = Probe("a", hook)
    opening = asyncio.create_task(partita.Engine(through(device)).__aenter__())
    await anyio.wait_all_tasks_blocked()
    events.wait("begun")  # one that is still queued would be skipped
    opening.cancel()
    await anyio.wait_all_tasks_blocked()
    events["go"].set()
    with pytest.raises(asyncio.CancelledError):
        await opening
    assert (len(compiled), device.open) == (1, 0)


def test_an_engine_that_is_dropped_unclosed_frees_its_devices():
    device, before = Probe("a"), set(threading.enumerate())
    assert number_of(partita.Engine(through(device)).run(batch(5))) == 5
    for thread in set(threading.enumerate()) - before:
        thread.join(PATIENCE_S)
    assert device.open == 0


def test_an_error_in_the_trace_function_is_not_blamed_on_a_device():
    with partita.Engine(through(Probe("a")), trace=lambda span: 1 / 0) as engine:
        with pytest.raises(ZeroDivisionError):
            engine.run(batch(0))
