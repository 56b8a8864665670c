"""A loopback stand-in for TensorFlow Serving's Predict, on its real protos and its REST format."""

import contextlib
import http.server
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

NAME, SLOW = "ende", "slow"


@contextlib.contextmanager
def serving(signature):
    """Yields the gRPC and the REST address of a server whose one model is NAME."""

    def predict(name, inputs):
        if name == SLOW:
            time.sleep(1)
        if name != NAME:
            raise LookupError(f"Servable not found for request: Latest({name})")
        return signature(**{key: tf.constant(value) for key, value in inputs.items()})

    class Grpc(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            inputs = {key: tf.make_ndarray(value) for key, value in request.inputs.items()}
            try:
                outputs = predict(request.model_spec.name, inputs)
            except LookupError as error:
                context.abort(grpc.StatusCode.NOT_FOUND, str(error))
            return predict_pb2.PredictResponse(
                outputs={key: tf.make_tensor_proto(value.numpy()) for key, value in outputs.items()}
            )

    class Rest(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            name = self.path.removeprefix("/v1/models/").removesuffix(":predict")
            inputs = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["inputs"]
            try:
                outputs = {k: v.numpy().tolist() for k, v in predict(name, inputs).items()}
                status, reply = 200, {"outputs": outputs}
            except LookupError as error:
                status, reply = 404, {"error": str(error)}
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(reply, default=bytes.decode).encode())

        def log_message(self, *_):
            pass

    server = grpc.server(ThreadPoolExecutor(2))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Grpc(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Rest) as rest:
        threading.Thread(target=rest.serve_forever, args=(0.01,)).start()
        try:
            yield {"grpc": f"127.0.0.1:{port}", "rest": f"http://127.0.0.1:{rest.server_port}"}
        finally:
            rest.shutdown()
            server.stop(None)
