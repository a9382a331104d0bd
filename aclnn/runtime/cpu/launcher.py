"""The native function that runs all of a plan's launches, and returns when every worker is done.

It is LLVM IR like the kernels, since users need no C compiler. Threads and semaphores come from
CPython's portable C API, which needs no interpreter lock. All records are arrays of 64-bit words.

The team is entered once. A plan's tasks are numbered through all its launches, and a launch starts
when those before it are finished, whoever did them. So nothing waits for a worker that is late.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterator

from aclnn.kernels.cpu.contraction.schedule import SCRATCH_BYTES
from aclnn.kernels.cpu.llvm import Function, Register, Variable, write_module
from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.ir.loops import STATUS

ENTRY = "run"
MAX_THREADS = 256
LINE_WORDS = 8  # what threads contend for has a cache line to itself
# A worker polls for about a tenth of a millisecond before it sleeps.
SPINS = 4096
# A share is claimed in about this many batches. Each claim waits for all pending stores.
CLAIMS = 6
SCRATCH_BLOCK_BYTES = SCRATCH_BYTES + 4096
OUT_OF_MEMORY = -1


class Pool(enum.IntEnum):
    THREADS = 0  # or 0 to ask OpenMP
    OPENMP_THREADS = 1  # omp_get_max_threads
    OPENMP_NUMBER = 2  # omp_get_thread_num
    OPENMP_PARALLEL = 3  # GOMP_parallel, or 0 to use our own workers
    BUSY = 4
    STARTED = 5
    SCRATCH = (
        6  # the first of the blocks, each of which starts with a line that says if it is taken
    )
    SCRATCH_BLOCKS = 7
    PENDING = LINE_WORDS
    WORKERS = 2 * LINE_WORDS  # a line for each


class Worker(enum.IntEnum):
    JOB = 0  # 0 while it polls, and ASLEEP while it waits on its semaphore
    SEMAPHORE = 1
    POOL = 2
    NUMBER = 3


ASLEEP = 1


class Program(enum.IntEnum):
    POOL = 0
    IS_PARALLEL = 1  # whether any launch has more than one task
    CHECKS = 2  # a count
    SLOTS = 3  # how many addresses a run is given
    LAUNCHES = 4  # a count, followed by each launch's address


class Launch(enum.IntEnum):
    TASKS = 0  # more than one only where threads pay
    NEEDS_SCRATCH = 1
    FIRST_TASK = 2  # among the plan's
    SECTIONS = 3  # a count, followed by each section's record


class Section(enum.IntEnum):
    KERNEL = 0
    PARAMETERS = 1
    UNITS = 2
    UNITS_PER_CALL = 3
    CALLS = 4
    PHASE = 5  # less than the launch's tasks: it spreads small sections over them
    GROUPED = 6


class Job(enum.IntEnum):
    PROGRAM = 0
    BASES = 1
    THREADS = 2
    POOL = 3
    FINISHED = LINE_WORDS  # a count of tasks
    COUNTERS = 2 * LINE_WORDS  # a line for each thread: the end of what is claimed from its shares


def write_launcher(machine: Machine) -> str:
    """`run(program, bases)` gives 0, one more than the first failed check, or `OUT_OF_MEMORY`."""
    team = _do_tasks, _share_launch, _work, _openmp_member, _worker_main, _use_workers
    return write_module(machine, *team, _run_launches, _run)


def _word(record: Register, field: int | Register) -> Register:
    return record.offset(field, "i64")


def _atomic(op: str, address: Register, value: Register | int) -> Register:
    operand = address.function.constant(0).like(value)
    return address.function.emit("i64", 0, f"atomicrmw {op} {address}, {operand} seq_cst")


def _acquire(address: Register) -> Register:
    return address.function.emit("i64", 0, f"load atomic i64, {address} acquire, align 8")


def _swap_if(address: Register, expected: Register | int, value: Register | int) -> Register:
    """Whether the word held `expected`, and so now holds `value`."""
    function = address.function
    old, new = map(function.constant(0).like, (expected, value))
    pair = function.emit("{i64, i1}", 0, f"cmpxchg {address}, {old}, {new} seq_cst seq_cst")
    return function.emit("i1", 0, f"extractvalue {pair}, 1")


def _pause(function: Function) -> None:
    if function.machine.is_x86:
        function.call("void", 0, "llvm.x86.sse2.pause", [])
    elif function.machine.is_arm:
        function.call("void", 0, "llvm.aarch64.isb", [function.constant(15, "i32")])


def _wait_while(function: Function, condition: Callable[[], Register]) -> None:
    """For work that another thread is doing, and that may need this one's processor."""
    spins = Variable(function.constant(0))
    with function.repeat() as loop:
        loop.proceed_if(condition())
        spins.set(spins.get() + 1)
        _pause(function)
        with function.when(spins.get() > SPINS):
            function.call("i32", 0, "yield_processor", [])


@contextlib.contextmanager
def _default_float_mode(function: Function) -> Iterator[None]:
    """Round to nearest and keep subnormal numbers, whatever the thread had been set to."""
    if function.machine.is_x86:
        saved, default = function.allocate("i32"), function.allocate("i32")
        default.store(function.constant(0x1F80, "i32"))
        function.call("void", 0, "llvm.x86.sse.stmxcsr", [saved])
        function.call("void", 0, "llvm.x86.sse.ldmxcsr", [default])
        yield
        function.call("void", 0, "llvm.x86.sse.ldmxcsr", [saved])
    elif function.machine.is_arm:
        mode = function.call("i64", 0, "llvm.aarch64.get.fpcr", [])
        function.call("void", 0, "llvm.aarch64.set.fpcr", [function.constant(0)])
        yield
        function.call("void", 0, "llvm.aarch64.set.fpcr", [mode])
    else:
        yield


@contextlib.contextmanager
def _scratch(job: Register, launch: Register, own: Register) -> Iterator[Register]:
    """A block for this thread alone, if the launch needs one. It tries the one that it had last."""
    function, pool = job.function, job.word(Job.POOL, "ptr")
    needed = launch.word(Launch.NEEDS_SCRATCH) > 0
    block, tries = Variable(pool.word(Pool.SCRATCH, "ptr")), Variable(own)
    with function.when(needed), function.repeat() as loop:
        number = tries.get().binary("urem", pool.word(Pool.SCRATCH_BLOCKS))
        block.set(pool.word(Pool.SCRATCH, "ptr").offset(number * SCRATCH_BLOCK_BYTES))
        loop.proceed_if(~_swap_if(block.get(), 0, 1))
        tries.set(tries.get() + 1)
        # With more callers than blocks, the rest wait. They would have had no processor anyway.
        with function.when(tries.get() - own > pool.word(Pool.SCRATCH_BLOCKS)):
            function.call("i32", 0, "yield_processor", [])
    yield _word(block.get(), LINE_WORDS)
    with function.when(needed):
        _atomic("xchg", block.get(), 0)


def _do_tasks(function: Function) -> str:
    """The same fraction of every section, so that the pieces of a row stay with one thread."""
    launch, bases, scratch = function.arguments(launch="ptr", bases="ptr", scratch="ptr")
    low, high = function.arguments(low="i64", high="i64")
    with function.count(0, launch.word(Launch.SECTIONS)) as index:
        section = _word(launch, index * len(Section) + Launch.SECTIONS + 1)
        calls, span = section.word(Section.CALLS), section.word(Section.UNITS_PER_CALL)
        first, stop = (
            (each * calls + section.word(Section.PHASE)).binary("udiv", launch.word(Launch.TASKS))
            for each in (low, high)
        )
        # Consecutive calls become one, unless each is a group of rows.
        step = section.word(Section.GROUPED).equals(0).choose(stop - first, 1)
        with function.count(first, stop, step) as call:
            end = ((call + step) * span).intrinsic("smin", section.word(Section.UNITS))
            arguments = [section.word(Section.PARAMETERS, "ptr"), bases, call * span, end, scratch]
            function.invoke("void", section.word(Section.KERNEL, "ptr"), arguments)
    return f"internal void @do_tasks({launch}, {bases}, {scratch}, {low}, {high})"


def _share_launch(function: Function) -> str:
    """Do one's own share, which stays in one's cache from run to run, then help with the others.

    A counter only grows, so a thread that is still at an earlier launch finds nothing to claim.
    """
    job, launch, own = function.arguments(job="ptr", launch="ptr", own="i64")
    bases, threads = job.word(Job.BASES, "ptr"), job.word(Job.THREADS)
    tasks, origin = launch.word(Launch.TASKS), launch.word(Launch.FIRST_TASK)
    done = Variable(function.constant(0))
    with _scratch(job, launch, own) as scratch:
        for is_shared in function.either((tasks > 1) & (threads > 1)):
            if not is_shared:
                function.invoke("void", "@do_tasks", [launch, bases, scratch, own.like(0), tasks])
                done.set(tasks)
                continue
            with function.count(0, threads) as turn:
                owner = (own + turn).binary("urem", threads)
                counter = _word(job, owner * LINE_WORDS + Job.COUNTERS)
                first, stop = ((tasks * n).binary("udiv", threads) for n in (owner, owner + 1))
                batch = (stop - first).binary("udiv", CLAIMS) + 1
                with function.repeat() as loop:
                    claimed = _acquire(counter)
                    task = (claimed - origin).intrinsic("smax", first)
                    loop.proceed_if(task < stop)
                    end = (task + batch).intrinsic("smin", stop)
                    with function.when(_swap_if(counter, claimed, origin + end)):
                        function.invoke("void", "@do_tasks", [launch, bases, scratch, task, end])
                        done.set(done.get() + end - task)
    with function.when(done.get() > 0):
        _atomic("add", _word(job, Job.FINISHED), done.get())
    return f"internal void @share_launch({job}, {launch}, {own})"


def _work(function: Function) -> str:
    """One thread's part of a whole plan. A launch of one task is left to the caller, number 0."""
    job, own = function.arguments(job="ptr", own="i64")
    program, finished = job.word(Job.PROGRAM, "ptr"), _word(job, Job.FINISHED)
    with _default_float_mode(function), function.count(0, program.word(Program.LAUNCHES)) as index:
        launch = program.word(index + Program.LAUNCHES + 1, "ptr")
        tasks, origin = launch.word(Launch.TASKS), launch.word(Launch.FIRST_TASK)
        with function.when((tasks > 1) | own.equals(0)):
            _wait_while(function, lambda: _acquire(finished) < origin)
            with function.when(_acquire(finished) < origin + tasks):
                function.invoke("void", "@share_launch", [job, launch, own])
    return f"internal void @work({job}, {own})"


def _openmp_member(function: Function) -> str:
    (job,) = function.arguments(job="ptr")
    ask = job.word(Job.POOL, "ptr").word(Pool.OPENMP_NUMBER, "ptr")
    number = function.invoke("i32", ask, [])
    function.invoke("void", "@work", [job, number.cast("zext", "i64")])
    return f"internal void @openmp_member({job})"


def _worker_main(function: Function) -> str:
    (worker,) = function.arguments(worker="ptr")
    mailbox = _word(worker, Worker.JOB)
    with function.repeat() as forever:
        forever.proceed_if(function.constant(1, "i1"))
        spins = Variable(function.constant(0))
        with function.repeat() as loop:
            loop.proceed_if(_acquire(mailbox).equals(0) & (spins.get() < SPINS))
            spins.set(spins.get() + 1)
            _pause(function)
        with function.when(_swap_if(mailbox, 0, ASLEEP)):
            semaphore, blocking = worker.word(Worker.SEMAPHORE, "ptr"), function.constant(1, "i32")
            function.call("i32", 0, "PyThread_acquire_lock", [semaphore, blocking])
        # Empty if the caller finished first and took the job back.
        job = _atomic("xchg", mailbox, 0)
        with function.when(job > ASLEEP):
            function.invoke(
                "void", "@work", [job.cast("inttoptr", "ptr"), worker.word(Worker.NUMBER)]
            )
            _atomic("sub", _word(worker.word(Worker.POOL, "ptr"), Pool.PENDING), 1)
    return f"internal void @worker_main({worker})"


def _use_workers(function: Function) -> str:
    """Do a job with our own workers. The caller holds the pool."""
    pool, job = function.arguments(pool="ptr", job="ptr")
    wanted = job.word(Job.THREADS) - 1

    def worker_at(index: Register) -> Register:
        return _word(pool, index * LINE_WORDS + Pool.WORKERS)

    with function.count(pool.word(Pool.STARTED), wanted) as index:
        worker, semaphore = worker_at(index), function.call("ptr", 0, "PyThread_allocate_lock", [])
        # If the system refuses a thread, the others do its share.
        with function.when(
            index.equals(pool.word(Pool.STARTED)) & ~semaphore.cast("ptrtoint", "i64").equals(0)
        ):
            function.call(
                "i32", 0, "PyThread_acquire_lock", [semaphore, function.constant(1, "i32")]
            )
            for field, value in zip(Worker, (index.like(0), semaphore, pool, index + 1)):
                worker.set_word(field, value)
            start = Register(function, "ptr", 0, "@worker_main")
            thread = function.call("i32", 0, "PyThread_start_new_thread", [start, worker])
            pool.set_word(Pool.STARTED, thread.equals(-1).choose(index, index + 1))

    helpers = wanted.intrinsic("smin", pool.word(Pool.STARTED))
    pending, address = _word(pool, Pool.PENDING), job.cast("ptrtoint", "i64")
    _atomic("xchg", pending, helpers)
    with function.count(0, helpers) as index:
        worker = worker_at(index)
        with function.when(_atomic("xchg", _word(worker, Worker.JOB), address).equals(ASLEEP)):
            function.call(
                "void", 0, "PyThread_release_lock", [worker.word(Worker.SEMAPHORE, "ptr")]
            )
    function.invoke("void", "@work", [job, function.constant(0)])
    # Do not wait for a worker that has not even woken up.
    with (
        function.count(0, helpers) as index,
        function.when(_swap_if(_word(worker_at(index), Worker.JOB), address, 0)),
    ):
        _atomic("sub", pending, 1)
    _wait_while(function, lambda: _acquire(pending) > 0)
    return f"internal void @use_workers({pool}, {job})"


def _run_launches(function: Function) -> str:
    program, bases = function.arguments(program="ptr", bases="ptr")
    pool, zero = program.word(Program.POOL, "ptr"), function.constant(0)
    job = function.allocate(f"[{Job.COUNTERS + MAX_THREADS * LINE_WORDS} x i64]")
    count = Variable(function.constant(1))
    with function.when(program.word(Program.IS_PARALLEL) > 0):
        count.set(pool.word(Pool.THREADS))
        with function.when(count.get().equals(0)):
            ask = pool.word(Pool.OPENMP_THREADS, "ptr")
            count.set(function.invoke("i32", ask, []).cast("zext", "i64"))
    threads = count.get().intrinsic("smin", MAX_THREADS)
    for field, value in zip(Job, (program, bases, threads, pool, zero)):
        job.set_word(field, value)
    with function.count(0, threads) as thread:
        job.set_word(thread * LINE_WORDS + Job.COUNTERS, zero)

    alone = Variable(function.constant(1, "i1"))
    parallel = pool.word(Pool.OPENMP_PARALLEL)
    with function.when((threads > 1) & ~parallel.equals(0)):
        member = Register(function, "ptr", 0, "@openmp_member")
        options = [threads.cast("trunc", "i32"), function.constant(0, "i32")]
        function.invoke("void", parallel.cast("inttoptr", "ptr"), [member, job, *options])
        alone.set(function.constant(0, "i1"))
    # While another thread has the workers, the processors are in use anyway.
    with (
        function.when((threads > 1) & parallel.equals(0)),
        function.when(_swap_if(_word(pool, Pool.BUSY), 0, 1)),
    ):
        function.invoke("void", "@use_workers", [pool, job])
        _atomic("xchg", _word(pool, Pool.BUSY), 0)
        alone.set(function.constant(0, "i1"))
    with function.when(alone.get()):
        job.set_word(Job.THREADS, function.constant(1))
        function.invoke("void", "@work", [job, zero])
    return f"internal void @run_launches({program}, {bases})"


def _run(function: Function) -> str:
    """Each run has a byte of its own for each check, whose address lies before the others."""
    program, given = function.arguments(program="ptr", given="ptr")
    checks, slots = program.word(Program.CHECKS), program.word(Program.SLOTS)
    with function.when(checks.equals(0)):
        function.invoke("void", "@run_launches", [program, given])
        function.return_now(function.constant(0))
    size = (slots - STATUS) * 8 + checks
    memory = function.call("ptr", 0, "PyMem_RawCalloc", [size, function.constant(1)])
    function.return_if(memory.cast("ptrtoint", "i64").equals(0), size.like(OUT_OF_MEMORY))
    bases = _word(memory, -STATUS)
    status = _word(bases, slots)
    bases.set_word(STATUS, status)
    function.call("ptr", 0, "memcpy", [bases, given, slots * 8])
    function.invoke("void", "@run_launches", [program, bases])
    failed = Variable(function.constant(0))
    with function.count(0, checks) as index:
        number = checks - index
        failed.set(status.offset(number - 1).load("i8").equals(0).choose(failed.get(), number))
    function.call("void", 0, "PyMem_RawFree", [memory])
    function.return_now(failed.get())
    return f"i64 @{ENTRY}({program}, {given})"
