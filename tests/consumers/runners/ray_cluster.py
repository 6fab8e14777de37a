"""FOLDER GPUS: holds a cluster on loopback until standard input closes. Prints its address."""

import sys
from pathlib import Path

import ray

# Without this file Ray asks the clouds' metadata addresses where it is, even with usage statistics off.
# And a cluster from `ray start`, unlike one from ray.init, sends a report to say that they are off.
(Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
context = ray.init(
    "local",
    num_cpus=2,
    num_gpus=int(sys.argv[2]),
    object_store_memory=200 << 20,
    include_dashboard=False,
    log_to_driver=False,
    _node_ip_address="127.0.0.1",
    _temp_dir=sys.argv[1],
)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
