# A tag such as v1.2.3 publishes REGISTRY/scalegate:1.2.3 and the chart oci://REGISTRY/charts/scalegate.
# Set the repository variables REGISTRY (HOST/OWNER) and REGISTRY_USER, and the secret REGISTRY_PASSWORD.
name: publish

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      REGISTRY_USER: ${{ vars.REGISTRY_USER }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Package the chart, if the tag is this version
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          make package-chart TAG="$GITHUB_REF_NAME" IMG="$REGISTRY/scalegate"
      - name: Log in
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<< "$PASSWORD"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      # The image first, so that no published chart names one that is missing.
      - name: Push the image
        run: docker buildx build --platform linux/amd64,linux/arm64 --push --tag "$REGISTRY/scalegate:${GITHUB_REF_NAME#v}" .
      - name: Push the chart, with Docker's login
        run: make push-chart CHARTS="oci://$REGISTRY/charts"
