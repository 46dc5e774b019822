"""What the routes are given."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from unbatch.api.http.site import Site
from unbatch.engine.loading.repository import Repository, Served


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
        return self.repository.has_started and any(map(self.can_answer, self.repository.models))

    def can_answer(self, address: str) -> bool:
        return self.repository.can_answer(address) and not self.site.is_draining


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


async def _address(model: str) -> str:
    return model.removesuffix("/versions/")  # app.py adds that


TheAddress = Annotated[str, Depends(_address)]  # NAME, or NAME/versions/N


async def _model(service: TheService, address: TheAddress) -> Served:
    return service.repository.find(address)


TheModel = Annotated[Served, Depends(_model)]
