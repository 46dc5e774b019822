import httpx
import numpy as np
import pytest
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig


@pytest.fixture
async def v1():
    client = InferenceRESTClient()
    yield client
    await client.close()


@pytest.fixture
async def v2():
    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    yield client
    await client.close()


def request(model, name, datatype, array, *, binary=False, **fields):
    tensor = InferInput(name, list(array.shape), datatype)
    tensor.set_data_from_numpy(array, binary_data=binary)
    return InferRequest(model, [tensor], **fields)


async def test_health(server, v1, v2):
    assert await v1.is_server_live(server.url)
    assert await v2.is_server_live(server.url)
    assert await v2.is_server_ready(server.url)
    for client in (v1, v2):
        assert await client.is_model_ready(server.url, "affine")


async def test_v1_predict(server, v1):
    rows = [{"age": 30, "income": float("nan")}, {"age": 40, "income": 2}]
    assert await v1.infer(server.url, {"instances": rows}, model_name="loan") == {"predictions": [29.5, 42]}


@pytest.mark.parametrize("binary", [False, True])
async def test_v2_infer(server, v2, binary):
    x = np.float32([[1, np.nan], [3, 4]])
    parameters = {"scale": 3.0, "binary_data_output": binary}
    message = request("affine", "x", "FP32", x, binary=binary, request_id="mine", parameters=parameters)

    response = await v2.infer(server.url, message, model_name="affine")

    assert (response.id, response.model_name) == ("mine", "affine")
    np.testing.assert_array_equal(response.outputs[0].as_numpy(), 3 * x + 1)


@pytest.mark.parametrize("binary", [False, True])
async def test_v2_strings(server, v2, binary):
    message = request("embed", "text", "BYTES", np.array(["banana", "é"], object), binary=binary)
    response = await v2.infer(server.url, message, model_name="embed")
    assert response.outputs[0].as_numpy().tolist() == [[6, 3, 0.1], [1, 0, 0.1]]


async def test_errors_keep_their_text(server, v1, v2):
    with pytest.raises(httpx.HTTPStatusError, match=r"has shape \[1\], but must be \[2\]"):
        await v1.infer(server.url, {"instances": [[1]]}, model_name="affine")
    with pytest.raises(httpx.HTTPStatusError, match="unknown model: 'nope'"):
        await v2.infer(server.url, request("nope", "x", "FP32", np.float32([1])), model_name="nope")
    with pytest.raises(httpx.HTTPStatusError, match="The explain API is not supported"):
        await v1.explain(server.url, "affine", {"instances": [[1, 2]]})
