# On a tag vX.Y.Z: test, push the image for amd64 and arm64, push the chart beside it, and sign both.
# Needs the variable IMAGE_REPOSITORY (HOST/OWNER/NAME, no tag) and the secrets REGISTRY_USERNAME and
# REGISTRY_PASSWORD. The chart goes to HOST/OWNER/charts/netsteady.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Check the tag and the settings
        run: |
          grep -qxF "appVersion: ${GITHUB_REF_NAME#v}" k8s/chart/Chart.yaml \
            || { echo "::error::$GITHUB_REF_NAME is not the appVersion in k8s/chart/Chart.yaml"; exit 1; }
          test -n "$IMAGE_REPOSITORY" || { echo "::error::set the variable IMAGE_REPOSITORY"; exit 1; }

  test:
    needs: check
    uses: ./.github/workflows/test.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      id-token: write # cosign signs as this workflow, with no key to keep.
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: azure/setup-helm@v4
      - uses: sigstore/cosign-installer@v3
      - name: Log in
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          printenv PASSWORD | docker login "${IMAGE_REPOSITORY%%/*}" --username "$USERNAME" --password-stdin
          printenv PASSWORD | helm registry login "${IMAGE_REPOSITORY%%/*}" --username "$USERNAME" --password-stdin
      - name: Build and push the image
        run: >-
          docker buildx build --file k8s/Dockerfile --platform linux/amd64,linux/arm64
          --tag "$IMAGE_REPOSITORY:${GITHUB_REF_NAME#v}"
          --label "org.opencontainers.image.version=${GITHUB_REF_NAME#v}"
          --label "org.opencontainers.image.revision=$GITHUB_SHA"
          --provenance=true --sbom=true --metadata-file "$RUNNER_TEMP/image.json" --push .
      - name: Sign the image
        run: cosign sign --yes "$IMAGE_REPOSITORY@$(jq -er '."containerimage.digest"' "$RUNNER_TEMP/image.json")"
      - name: Publish and sign the chart
        shell: bash # with pipefail
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm package k8s/chart --destination dist
          charts="${IMAGE_REPOSITORY%/*}/charts"
          helm push dist/*.tgz "oci://$charts" 2>&1 | tee pushed
          chart="$charts/netsteady@$(awk '$1 == "Digest:" {print $2}' pushed)"
          cosign sign --yes "$chart"
          gh release create "$GITHUB_REF_NAME" dist/*.tgz --verify-tag --generate-notes \
            --notes "Image: \`$IMAGE_REPOSITORY:${GITHUB_REF_NAME#v}\`. Chart: \`oci://$chart\`"
