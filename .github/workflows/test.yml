name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Allow user namespaces, as browsers and rootless engines need
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # The tests need Debian 12, and start engines of their own. An overlay cannot hold another
      # overlay's upper layer, so the places that do are volumes.
      - name: hack/test
        run: >
          docker run --rm --privileged --cgroupns=host
          --volume "$PWD:/source:ro" --volume /build --volume /var/tmp --volume /root/.cache
          rust:1.95-bookworm
          bash -ec 'cp -rT /source /build/checkout; rustup component add clippy rustfmt; apt-get update; /build/checkout/hack/test'

  dependencies:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          command: check licenses bans sources
