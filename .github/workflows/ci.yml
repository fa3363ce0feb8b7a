name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 90
    steps:
      - name: Install the CUDA toolkit
        run: |
          apt-get update
          apt-get install -y --no-install-recommends ca-certificates ccache curl git make python3 python3-dev zstd
          curl -fsSL -o /tmp/keyring.deb \
            https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
          dpkg -i /tmp/keyring.deb
          apt-get update
          apt-get install -y --no-install-recommends cuda-compiler-13-0 cuda-libraries-dev-13-0 cuda-command-line-tools-13-0
          echo /usr/local/cuda/bin >>"$GITHUB_PATH"
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ccache
            ~/.cache/ridgeline
          key: compiled-${{ github.sha }}
          restore-keys: compiled-
      - run: .ci/run
