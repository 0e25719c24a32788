# What the tests marked `model_server` need: llama-server, Ollama, LiteLLM's proxy and a small model. As root:
#
#   source .ci/model_servers.sh
#   model_servers_folder CACHE_FOLDER   # sets AGENTBENCH_TEST_MODEL_SERVERS
#   model_servers_install               # it may run in the background; the tests start the servers themselves

_LLAMA_CPP_VERSION=9222
_OLLAMA_VERSION=0.24.0
_LITELLM_VERSION=1.108.22
_SMALL_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
_SMALL_MODEL_SHA256=5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c # of its weights

model_servers_folder() {
    local name=model-servers-$_LLAMA_CPP_VERSION-$_OLLAMA_VERSION-$_LITELLM_VERSION
    AGENTBENCH_TEST_MODEL_SERVERS=$(realpath -m "${1:?name a cache folder}/$name")
    export AGENTBENCH_TEST_MODEL_SERVERS
}

# In a shell of its own, since `set -e` does nothing inside a function whose status is tested.
model_servers_install() {
    local log=$AGENTBENCH_TEST_MODEL_SERVERS.log started=$SECONDS
    mkdir -p "$AGENTBENCH_TEST_MODEL_SERVERS"
    if bash -euo pipefail -c "$(declare -p _{LLAMA_CPP,OLLAMA,LITELLM}_VERSION "${!_SMALL_MODEL@}"; declare -f)
        _model_servers_install" </dev/null >"$log" 2>&1; then
        echo "model servers: ready in $((SECONDS - started)) s"
    else
        tail -n 40 "$log" >&2
        echo "model servers: the installation failed; its whole log is $log" >&2
        return 1
    fi
}

# These programs cannot be moved once they are installed, so model.gguf, which comes last, marks a complete folder.
_model_servers_install() {
    cd "$AGENTBENCH_TEST_MODEL_SERVERS"
    [ -f model.gguf ] && return
    rm -rf --one-file-system programs litellm making
    micromamba create -y -p "$PWD/programs" -c conda-forge "llama.cpp=$_LLAMA_CPP_VERSION=cpu*" "ollama=$_OLLAMA_VERSION=cpu*"
    python3 -m venv litellm
    litellm/bin/pip install --no-compile "litellm[proxy]==$_LITELLM_VERSION"
    litellm/bin/hf download "$_SMALL_MODEL" config.json generation_config.json model.safetensors \
        special_tokens_map.json tokenizer.json tokenizer_config.json --local-dir making/weights
    sha256sum --check <<<"$_SMALL_MODEL_SHA256 making/weights/model.safetensors"
    unshare --net bash -euo pipefail -c "$(declare -f _model_servers_convert); _model_servers_convert"
    programs/bin/llama-quantize making/whole.gguf making/model.gguf Q8_0 # it is then quicker on a CPU
    mv making/model.gguf .
    rm -rf --one-file-system making
}

# `ollama create` turns the weights into a GGUF file, which is the largest that it stores.
_model_servers_convert() {
    # A new network's loopback is down. This is `ip link set lo up`, for a machine without that program.
    python3 -c 'import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))'
    export HOME=$PWD/making OLLAMA_MODELS=$PWD/making/store OLLAMA_HOST=127.0.0.1:11434 OLLAMA_NO_CLOUD=1
    programs/bin/ollama serve &
    trap "kill $!" EXIT
    for _ in $(seq 120); do programs/bin/ollama list && break || sleep 1; done
    echo "FROM ./weights" >making/Modelfile
    programs/bin/ollama create small -f making/Modelfile
    mv "$(ls -S making/store/blobs/* | sed -n 1p)" making/whole.gguf
}
