import json

import unbatch

SUMMARY = {"finish_reason": "str", "prompt_tokens": "int64", "completion_tokens": "int64"}


@unbatch.model(inputs={"prompt": "str"}, outputs={"text": "str", **SUMMARY}, per_row=True)
def shout(prompt, *, max_new_tokens: int = 100, stop: list[str] = (), repeat: int = 1):
    words = prompt.split()
    for count, word in enumerate(words[:max_new_tokens], 1):
        if word == "!":
            raise ValueError("Unspeakable.")
        if word in stop:
            return
        yield {
            "text": word.upper() * repeat,
            "finish_reason": "length" if count == max_new_tokens else "",
            "prompt_tokens": len(words),
            "completion_tokens": count,
        }


@unbatch.model(inputs={"messages": "json"}, outputs={"text": "str"}, per_row=True)
def echo(messages):
    for message in messages:
        yield json.dumps(message) + "\n"


@unbatch.model(inputs={"text": "str"}, outputs={"reversed": "str"}, per_row=True)
def reverse(text, *, stop: str = "#"):
    return text.partition(stop)[0][::-1]
