# On a tag vX.Y.Z: test, push the image for amd64 and arm64, and attach the chart to a GitHub release.
# Needs the variable IMAGE_REPOSITORY (HOST/PATH, no tag) and the secrets REGISTRY_USERNAME and
# REGISTRY_PASSWORD.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # make e2e upgrades from an earlier commit.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Check the tag and the settings
        run: |
          grep -qxF "appVersion: ${GITHUB_REF_NAME#v}" k8s/chart/Chart.yaml \
            || { echo "::error::$GITHUB_REF_NAME is not the appVersion in k8s/chart/Chart.yaml"; exit 1; }
          test -n "$IMAGE_REPOSITORY" || { echo "::error::set the variable IMAGE_REPOSITORY"; exit 1; }
      - run: .ci/run

  publish:
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: azure/setup-helm@v4
      - name: Log in
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: printenv PASSWORD | docker login "${IMAGE_REPOSITORY%%/*}" --username "$USERNAME" --password-stdin
      - name: Build and push the image
        run: >-
          docker buildx build --file k8s/Dockerfile --platform linux/amd64,linux/arm64
          --tag "$IMAGE_REPOSITORY:${GITHUB_REF_NAME#v}"
          --label "org.opencontainers.image.version=${GITHUB_REF_NAME#v}"
          --label "org.opencontainers.image.revision=$GITHUB_SHA"
          --provenance=true --sbom=true --push .
      - name: Publish the chart
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm package k8s/chart --destination dist
          gh release create "$GITHUB_REF_NAME" dist/*.tgz --verify-tag --generate-notes \
            --notes "Image: \`$IMAGE_REPOSITORY:${GITHUB_REF_NAME#v}\`"
