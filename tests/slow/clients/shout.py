import unbatch


# perf_analyzer can't send a row that is a scalar, so a text model for it declares [1].
@unbatch.model(inputs={"text": "str[1]"}, outputs={"loud": "str[1]"})
def shout(text):
    return [[each.upper()] for (each,) in text]
