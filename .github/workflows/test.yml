name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    # The tests take Lmod, Slurm, Chromium and PyTorch's sources from Debian, and Slurm needs root.
    container:
      image: python:3.11-bookworm
      # The tests need an init that reaps orphans, and network namespaces of their own.
      options: --init --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make test
