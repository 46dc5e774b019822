"""What `unbatch serve` prints when it is ready."""

import shlex
from collections.abc import Mapping

import msgspec

from unbatch.api.protocols.uploads import file_inputs, form_flags, required_parts
from unbatch.api.protocols.v2_metadata import example_body
from unbatch.api.settings import ServerSettings
from unbatch.engine.loading.repository import Repository
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.models.wiring import step_names

_MAX_PRINTED_CHARS = 1000


def banner(repository: Repository, settings: ServerSettings, url: str) -> str:
    models = [_described(entry.model.signature, entry.share) for entry in repository.index() if entry.model]
    reachable = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    lines = [f"Unbatch is serving on {url}", "", *models, ""]
    curl = 'curl -H "Authorization: Bearer $UNBATCH_API_KEY"' if settings.api_key else "curl"
    if url.startswith("unix:"):
        curl += f" --unix-socket {shlex.quote(str(settings.unix_socket))}"
        reachable = "https://localhost" if settings.tls_cert else "http://localhost"
    else:
        lines += [f"Live page: {reachable}/ui", f"API docs:  {reachable}/docs", ""]
    command = _curl_command(curl, reachable, repository.main_models[0].signature)
    return "\n".join([*lines, "Try it:", "", f"  {command}", ""])


def _described(signature: Signature, share: float) -> str:
    line = f"  {signature.address}: {_listed(signature.inputs)} -> {_listed(signature.reply_outputs)}"
    if steps := step_names(signature):
        line += f" (steps: {', '.join(steps)})"
    return f"{line} (share: {share:.0%})" if signature.is_versioned else line


def _listed(specs: Mapping[str, TensorSpec]) -> str:
    return ", ".join(f"{name} {spec}" for name, spec in specs.items())


def _curl_command(curl: str, url: str, signature: Signature) -> str:
    if set(file_inputs(signature)) & set(required_parts(signature)):
        return f"{curl} {form_flags(signature)} {shlex.quote(f'{url}/v1/models/{signature.name}:predict')}"
    base = f"{url}/v2/models/{signature.name}"
    body = example_body(signature)
    if body is None:
        return f"{curl} {shlex.quote(base)}"
    infer, text = shlex.quote(f"{base}/infer"), msgspec.json.encode(body).decode()
    if len(text) > _MAX_PRINTED_CHARS:
        return f"{curl} -s {shlex.quote(f'{base}/example')} | {curl} -s {infer} -d @-"
    return f"{curl} {infer} -d {shlex.quote(text)}"
