"""Steps a per-row generator: each stream's is advanced once. One that fails spoils no other."""

import traceback
from collections.abc import AsyncGenerator, Callable
from typing import TYPE_CHECKING, Any

from unbatch.models.signature import Signature
from unbatch.workers.messages import Failure, Stepped
from unbatch.workers.outputs import OutputReader
from unbatch.workers.streams import Arguments
from unbatch.workers.user_code import UserCode, result_of

if TYPE_CHECKING:
    import asyncio

_END, _NOT_YET = object(), object()
_PATIENCE_S = 0.005  # for an async generator, which otherwise gives its chunk in a later step


class GeneratorStepper:
    """A stream's state is its generator, together with its arguments."""

    def __init__(
        self,
        model: Callable[..., Any],
        outputs: OutputReader,
        user_code: UserCode,
        signature: Signature,
        describe: Callable[[Exception, Arguments], Failure],
    ) -> None:
        self._model = model
        self._signature = signature
        self._outputs = outputs
        self._user_code = user_code
        self._describe = describe

    def start(self, arguments: Arguments) -> Any:
        generator = self._user_code.call(self._model, **arguments)
        return _AsyncSteps(generator, self._user_code) if self._signature.is_async else generator, arguments

    def step(self, states: dict[int, Any]) -> Stepped:
        if self._signature.is_async:
            self._user_code.wait_for(_advance([steps for steps, _ in states.values()]))
        stepped, chunks = Stepped(), []
        for id, (generator, arguments) in states.items():
            try:
                value = self._user_code.call(next, generator, _END)
                if value is _END:
                    stepped.ended.append(id)
                elif value is not _NOT_YET:
                    chunks.append(self._outputs.read_one(value, {}))
                    stepped.ids.append(id)
            except Exception as error:
                stepped.failures[id] = self._describe(error, arguments)
                self.close(states[id])
        for name in self._signature.outputs:
            stepped.outputs[name] = self._outputs.join(name, [chunk[name] for chunk in chunks], {})
        return stepped

    def close(self, state: Any) -> None:
        try:
            self._user_code.call(state[0].close)
        except Exception:  # its caller has gone, so only the log can be told
            traceback.print_exc()


class _AsyncSteps:
    """Makes an async generator look like a plain one, which gives _NOT_YET while it is waiting."""

    def __init__(self, generator: AsyncGenerator[Any], user_code: UserCode) -> None:
        self.task: asyncio.Task[Any] | None = None  # makes the next chunk
        self._generator = generator
        self._user_code = user_code

    def __next__(self) -> Any:
        if not (self.task and self.task.done()):
            return _NOT_YET
        task, self.task = self.task, None
        return result_of(task)

    async def next_chunk(self) -> Any:
        return await anext(self._generator, _END)

    def close(self) -> None:
        self._user_code.wait_for(self._close())

    async def _close(self) -> None:
        import asyncio

        if self.task:
            self.task.cancel()
            await asyncio.gather(self.task, return_exceptions=True)
        await self._generator.aclose()


async def _advance(streams: list[_AsyncSteps]) -> None:
    import asyncio  # slow to import, and few models need it

    tasks = []
    for stream in streams:
        stream.task = stream.task or asyncio.create_task(stream.next_chunk())
        tasks.append(stream.task)
    await asyncio.wait(tasks, timeout=_PATIENCE_S)
