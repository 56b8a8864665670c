"""Asking a TensorFlow Serving that serves a text export, over REST or gRPC."""

import http.client
import json
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from t2t_sbd.errors import UserError, import_extra


class Reply(NamedTuple):
    """A server's answer for one text."""

    translation: str
    score: float
    truncated: bool


class Client(Protocol):
    """A connection to one model on a server."""

    def translate(self, texts: Sequence[str]) -> list[Reply]: ...


def connect(server: str, model: str, timeout: float) -> Client:
    """Return a REST client for http://host:port, and a gRPC one for a bare host:port."""
    scheme, found, _ = server.partition("://")
    if found and scheme not in ("http", "https"):
        raise UserError(f"Give the server as host:port or http://host:port, not {server}.")
    return (RestClient if found else GrpcClient)(server, model, timeout)


class RestClient:
    """Speaks the server's REST API."""

    def __init__(self, server: str, model: str, timeout: float) -> None:
        self._server = server
        self._url = f"{server.rstrip('/')}/v1/models/{urllib.parse.quote(model, safe='')}:predict"
        self._timeout = timeout

    def translate(self, texts: Sequence[str]) -> list[Reply]:
        """Translate texts in one request."""
        body = json.dumps({"inputs": {"text": list(texts)}}).encode()
        request = urllib.request.Request(self._url, body, {"Content-Type": "application/json"})
        try:
            with urllib.request.urlopen(request, timeout=self._timeout) as response:
                outputs = json.load(response)["outputs"]
            return [Reply(*row) for row in zip(*(outputs[k] for k in Reply._fields), strict=True)]
        except urllib.error.HTTPError as error:
            said = " ".join(error.read(500).decode(errors="replace").split())
            raise UserError(f"{self._server} answered {error.code}: {said}") from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, TimeoutError):
                raise _too_slow(self._server, self._timeout) from None
            raise UserError(
                f"No REST answer from {self._server} ({cause!r}). Is it up, and is that its "
                "--rest_api_port? gRPC takes host:port without http://."
            ) from None
        except (ValueError, KeyError, TypeError):
            raise _not_ours(self._server) from None


class GrpcClient:
    """Speaks the server's gRPC API."""

    def __init__(self, server: str, model: str, timeout: float) -> None:
        self._grpc = import_extra("grpc", "serving")
        self._predict = import_extra("tensorflow_serving.apis.predict_pb2", "serving")
        service = import_extra("tensorflow_serving.apis.prediction_service_pb2_grpc", "serving")
        self._stub = service.PredictionServiceStub(self._grpc.insecure_channel(server))
        self._server, self._model, self._timeout = server, model, timeout

    def translate(self, texts: Sequence[str]) -> list[Reply]:
        """Translate texts in one request."""
        import tensorflow as tf

        request = self._predict.PredictRequest(model_spec={"name": self._model})
        request.inputs["text"].CopyFrom(tf.make_tensor_proto(list(texts), tf.string))
        try:
            outputs = self._stub.Predict(request, timeout=self._timeout).outputs
        except self._grpc.RpcError as error:
            if error.code() == self._grpc.StatusCode.DEADLINE_EXCEEDED:
                raise _too_slow(self._server, self._timeout) from None
            if error.code() == self._grpc.StatusCode.UNAVAILABLE:
                raise UserError(
                    f"No gRPC answer from {self._server}. Is it up, and is that its --port? "
                    "REST takes http://host:port."
                ) from None
            said = f"{error.code().name}: {error.details()}"
            raise UserError(f"{self._server} answered {said}") from None
        if not set(Reply._fields) <= set(outputs):
            raise _not_ours(self._server)
        columns = (tf.make_ndarray(outputs[name]).tolist() for name in Reply._fields)
        return [Reply(text.decode(), *rest) for text, *rest in zip(*columns, strict=True)]


def _too_slow(server: str, timeout: float) -> UserError:
    return UserError(f"{server} did not answer within {timeout:g} s. Raise --timeout_secs.")


def _not_ours(server: str) -> UserError:
    return UserError(f"{server} answered, but not as a text export of t2t-sbd-exporter does.")
