"""What the routes are given."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from unbatch.api.http.site import Site
from unbatch.api.inference.router import without_version
from unbatch.engine.repository import Repository, Served


@dataclass(frozen=True)
class Service:
    """The running server, for the routes that report on it."""

    site: Site
    repository: Repository

    @property
    def is_ready(self) -> bool:
        return self.repository.is_ready and not self.site.is_draining

    @property
    def is_serving(self) -> bool:
        return any(map(self.can_serve, self.repository.models.values()))

    def can_serve(self, model: Served) -> bool:
        return model.is_ready and not self.site.is_draining


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


async def _model(service: TheService, model: str) -> Served:
    return service.repository.find(without_version(model, service.repository.models))


TheModel = Annotated[Served, Depends(_model)]
