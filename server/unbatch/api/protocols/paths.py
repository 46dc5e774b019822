"""Where each inference protocol is served."""

from typing import Any

from unbatch.api.protocols.codec import Codec
from unbatch.api.protocols.completions import CHAT_PATH, COMPLETIONS_PATH, Chat, Completions
from unbatch.api.protocols.generate import Generate, GenerateStream
from unbatch.api.protocols.invocations import ENDPOINT_PATH, Invocations
from unbatch.api.protocols.openai import EMBEDDINGS_PATH, Embeddings
from unbatch.api.protocols.rerank import RERANK_PATHS, Rerank
from unbatch.api.protocols.tasks import TaskCodec
from unbatch.api.protocols.tei import EMBED_PATH, Embed
from unbatch.api.protocols.uploads import PredictWithUploads
from unbatch.api.protocols.v2 import V2

# The protocols whose path names the model.
PATHS: dict[type[Codec[Any]], str] = {
    PredictWithUploads: "/v1/models/{}:predict",
    V2: "/v2/models/{}/infer",
    Generate: "/v2/models/{}/generate",
    GenerateStream: "/v2/models/{}/generate_stream",
    Invocations: ENDPOINT_PATH,
}
# The protocols whose body may name it.
TASKS: dict[str, type[TaskCodec[Any]]] = {
    EMBEDDINGS_PATH: Embeddings,
    COMPLETIONS_PATH: Completions,
    CHAT_PATH: Chat,
    EMBED_PATH: Embed,
    **dict.fromkeys(RERANK_PATHS, Rerank),
}
