"""ADDRESS NAME FEEDS.npy OUTPUT.npy: sends all requests at once, and prints the server's statistics."""

import json
import sys
import time

import numpy as np
from tritonclient import http

address, name, feeds, output = sys.argv[1:]
runs = np.load(feeds)
client = http.InferenceServerClient(address, concurrency=len(runs))
declared = client.get_model_metadata(name)["inputs"][0]
requests = [
    client.async_infer(
        name, [http.InferInput(declared["name"], fed.shape, declared["datatype"]).set_data_from_numpy(fed)]
    )
    for fed in runs
]
np.save(output, np.concatenate([request.get_result().as_numpy("output0") for request in requests]))
# The server counts a batch after it has answered.
while not (statistics := client.get_inference_statistics(name)["model_stats"][0])["batch_stats"]:
    time.sleep(0.05)
print(json.dumps(statistics))
