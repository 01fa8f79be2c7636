# Publishes a release when its tag, such as v1.2.3, is pushed. docs/releasing.md is the manual.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency: release-${{ github.ref }}

defaults:
  run:
    shell: bash

env:
  # GitHub's own, which takes the workflow's token.
  REGISTRY: ghcr.io

jobs:
  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
    outputs:
      version: ${{ steps.names.outputs.version }}
      owner: ${{ steps.names.outputs.owner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Check the tag, and choose the names
        id: names
        run: |
          version=$(PYTHONPATH=src python -c 'import slipway; print(slipway.__version__)')
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but the source's version is $version. Tag it v$version."
            exit 1
          fi
          # An image's name may have no capitals, and an account's may.
          owner=$(tr '[:upper:]' '[:lower:]' <<< "$GITHUB_REPOSITORY_OWNER")
          echo "version=$version" >> "$GITHUB_OUTPUT"
          echo "owner=$owner" >> "$GITHUB_OUTPUT"
      - run: make quick
      - name: Build the wheel, the chart and the manifest
        env:
          OWNER: ${{ steps.names.outputs.owner }}
        run: make dist IMAGE="$REGISTRY/$OWNER/slipway"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
          if-no-files-found: error
          overwrite: true

  # Each on its own processor, since installing PyTorch under emulation is very slow.
  images:
    needs: package
    strategy:
      matrix:
        target: [operator, transformers]
        architecture: [amd64, arm64]
        include:
          - {target: operator, name: slipway}
          - {target: transformers, name: slipway-transformers}
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      OWNER: ${{ needs.package.outputs.owner }}
      NAME: ${{ matrix.name }}
      TAG: ${{ needs.package.outputs.version }}-${{ matrix.architecture }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build
        run: |
          docker build --file Containerfile --target "$TARGET" --tag "$REGISTRY/$OWNER/$NAME:$TAG" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
      - name: See that its libraries load on this processor
        env:
          MODULES: ${{ matrix.target == 'operator' && 'slipway.operator.process' || 'torch, transformers' }}
        run: docker run --rm --read-only --tmpfs /tmp --entrypoint python "$REGISTRY/$OWNER/$NAME:$TAG" -c "import $MODULES"
      - name: Push
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker push "$REGISTRY/$OWNER/$NAME:$TAG"

  # It runs none of the repository's code, and only once everything has been built.
  publish:
    needs: [package, images]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      OWNER: ${{ needs.package.outputs.owner }}
      VERSION: ${{ needs.package.outputs.version }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      - name: Join each image's two builds under one tag, and push the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          for name in slipway slipway-transformers; do
            image="$REGISTRY/$OWNER/$name:$VERSION"
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm push "dist/slipway-$VERSION.tgz" "oci://$REGISTRY/$OWNER/charts"
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag \
            --title "Slipway $VERSION" \
            --notes "Before you upgrade, read $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md"
