"""What a caller may ask of Triton's load and unload, over any transport."""

from unbatch_client.errors import InvalidArgument, brief


def check_model_control(parameters: object, *, is_allowed: bool) -> None:
    """Triton's other parameters bring a configuration or files, and so code to run."""
    if not is_allowed:
        raise InvalidArgument(
            "Loading or unloading a model on request is not supported unless the server is started with "
            "--model-control. Or change the configuration, and send the server SIGHUP."
        )
    if not isinstance(parameters, dict):
        raise InvalidArgument(f"'parameters' is {brief(parameters)}, but must be an object.")
    for name in parameters.keys() - {"unload_dependents"}:
        raise InvalidArgument(
            f"The parameter {brief(name)} is not supported. A model is loaded only as the server's own "
            "configuration says."
        )
