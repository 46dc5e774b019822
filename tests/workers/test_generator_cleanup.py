import time
from pathlib import Path

import unbatch


async def test_a_generator_is_closed_though_its_model_stops_in_the_middle_of_a_step(tmp_path):
    @unbatch.model(inputs={"path": "str"}, outputs={"word": "str"}, per_row=True)
    def talk(path):
        try:
            yield "first"
            time.sleep(0.1)
            yield "second"
        finally:
            Path(path).touch()

    async with unbatch.Engine(talk) as engine:
        stream = engine.stream({"path": str(tmp_path / "closed")})
        await anext(stream)
        await stream.aclose()

    assert (tmp_path / "closed").exists()
