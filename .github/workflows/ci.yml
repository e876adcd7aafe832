name: CI

on:
  push:
  pull_request:
  schedule:
    - cron: "17 3 * * 1"  # the slow checks, once a week

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: ${{ github.event_name == 'schedule' && 180 || 45 }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends nvidia-cuda-toolkit
      - run: bash .ci/run ${{ github.event_name == 'schedule' && '-m full' || '' }}
