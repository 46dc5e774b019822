import unbatch


@unbatch.model(inputs={"text": "str[1]"}, outputs={"letter": "str"}, per_row=True)
def spell(text):
    yield from text[0]
