"""A model with a dependency of its own, to show how both get into an image."""

import snowballstemmer

import unbatch


@unbatch.model(inputs={"word": "str"}, outputs={"stem": "str"}, example={"word": ["batching"]})
class Stemmer:
    def __init__(self, *, language: str = "english") -> None:
        self.stemmer = snowballstemmer.stemmer(language)

    def __call__(self, word: list[str]) -> list[str]:
        return list(self.stemmer.stemWords(word))
