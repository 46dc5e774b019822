import asyncio

from unbatch.api.runs import Runs


async def test_calls_are_made_later_in_order_and_one_that_raises_loses_no_other():
    runs, made, logged = Runs(), [], []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: logged.append(context["exception"]))

    runs.add(made.append, 1)
    runs.add(int, "not a number")
    runs.add(made.append, 2)
    assert made == []
    for _ in range(2):
        await asyncio.sleep(0)

    assert made == [1, 2]
    assert [type(error) for error in logged] == [ValueError]
