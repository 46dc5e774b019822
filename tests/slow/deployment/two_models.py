"""A replica with the models "double" and "other", either of which can be broken for good."""

from tests.slow.deployment.programs import MODELS, status_of
from tests.slow.deployment.traffic import double
from tests.support.serving import ServerProcess, wait_until
from unbatch_client import Client, UnbatchError


class TwoModels(ServerProcess):
    def __init__(self, folder, env):
        folder.mkdir(exist_ok=True)
        self._folder = folder
        tables = [
            f"[models.{name}]\ntarget = '{MODELS}'\ninit = {{broken_if = '{folder / name}'}}\n"
            for name in ("double", "other")
        ]
        (folder / "unbatch.toml").write_text("".join(tables))
        super().__init__("--config", folder / "unbatch.toml", env=env)

    def break_model(self, model):
        """Its worker crashes, and can't be loaded again."""
        (self._folder / model).touch()
        with Client(self.url, retries=0) as client:

            def error_status(**options):
                try:
                    double(client, model=model, **options)
                except UnbatchError as error:
                    return error.status

            assert error_status(fault="crash", timeout_micros=1_000_000)
            wait_until(lambda: error_status(timeout_micros=200_000) == 503)
        assert status_of(f"{self.url}/v2/health/ready") == 503
