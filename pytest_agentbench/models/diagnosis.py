"""Small real calls that show whether a model can be used at all."""

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.models.call import small_picture
from pytest_agentbench.models.client import Model
from pytest_agentbench.models.dropped_images import COLOUR_QUESTION, FEWEST_IMAGE_TOKENS, names_colour
from pytest_agentbench.models.failures import ModelError, RequestRefused
from pytest_agentbench.models.messages import Part, Reply, User

_OUTPUT_LIMIT = {"max_tokens": 64}


class Diagnosis:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._text_tokens = 0
        self.served_model = ""  # known once the endpoint has answered

    def key(self) -> str:
        endpoint = self._model.endpoint
        return f"set in {endpoint.key_variable}" if endpoint.key else "none is set, which suits a local server"

    def endpoint(self) -> str:
        model = self._model
        reply = self._ask(COLOUR_QUESTION)
        self._text_tokens, self.served_model = reply.usage.input_tokens or 0, reply.model
        served = f" as {reply.model}" if reply.model not in ("", model.name) else ""
        price = f"priced by {model.pricing.source}" if model.pricing.source else "cost unknown without model.prices"
        return f"{model.name} answers{served} at {model.endpoint.base_url} ({model.protocol}); {price}"

    def image_input(self) -> str:
        try:
            reply = self._ask(small_picture("red", 512), COLOUR_QUESTION)
        except (ModelError, RequestRefused) as problem:
            remedy = "" if "takes images" in str(problem) else " Choose a model that takes images."
            raise SetupError(f"{str(problem).rstrip('.')}.{remedy}") from None
        is_counted = (reply.usage.input_tokens or 0) >= self._text_tokens + FEWEST_IMAGE_TOKENS
        if not is_counted:
            self._model.check_images_arrive()
        if names_colour(reply, "red"):
            return "the model named the colour of a picture"
        if is_counted:
            return "a picture was accepted and counted as input, though the model did not name its colour"
        return "a picture was accepted, but nothing shows that the model saw it"

    def _ask(self, *parts: Part) -> Reply:
        return self._model.complete(None, [User(*parts)], defaults=_OUTPUT_LIMIT)
