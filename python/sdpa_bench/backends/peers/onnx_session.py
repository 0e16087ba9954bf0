"""A session of ONNX Runtime, held to the harness's device and threads."""

import onnx
import onnxruntime as ort

from sdpa_bench.backends.peers.onnx_graphs import Buffer
from sdpa_bench.backends.requirements import install_command
from sdpa_bench.bridge.backend import Host
from sdpa_bench.bridge.exceptions import Unsupported

CUDA = "CUDAExecutionProvider"
CUDA_PACKAGE = "'onnxruntime-gpu[cuda,cudnn]'"


class Session:
    """A model with its inputs bound to memory on the harness's device."""

    def __init__(
        self,
        host: Host,
        model: onnx.ModelProto,
        inputs: dict[str, Buffer],
        stream: int | None = None,
        is_timed: bool = True,
    ) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = host.threads
        if not is_timed:  # its threads would go on spinning beside a timed session's
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        cuda = {"device_id": host.device_id, "use_tf32": 0}
        if stream:
            cuda["user_compute_stream"] = stream
        # Left alone, it would move a node that CUDA lacks to the CPU, and after an error, them all.
        if host.on_cuda and is_timed:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        provider = (CUDA, cuda) if host.on_cuda else "CPUExecutionProvider"
        self._session = ort.InferenceSession(
            model.SerializeToString(), options, [provider], enable_fallback=0
        )
        if host.on_cuda and CUDA not in self._session.get_providers():
            raise Unsupported(
                f"ONNX Runtime {ort.__version__} could not load its CUDA provider. The libraries "
                f"that it needs are installed with: {install_command(CUDA_PACKAGE)}"
            )
        self._options = ort.RunOptions()
        if stream:
            self._options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self.device = ("cuda" if host.on_cuda else "cpu", host.device_id)
        self.binding = self._session.io_binding()
        for name, buffer in inputs.items():
            self.binding.bind_input(name, *self.device, *buffer)

    def run(self) -> None:
        self._session.run_with_iobinding(self.binding, self._options)
