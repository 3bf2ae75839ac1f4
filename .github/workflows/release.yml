# Publishes the image and the chart to this repository's packages. See docs/development.md.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read
  packages: write

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      REGISTRY: ghcr.io
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: azure/setup-helm@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3

      - name: Check the version
        run: |
          version=${GITHUB_REF_NAME#v}
          chart=deploy/helm/karpweb/Chart.yaml
          if ! { grep -qxF "version = \"$version\"" pyproject.toml &&
            grep -qxF "version: $version" $chart && grep -qxF "appVersion: $version" $chart; }; then
            echo "The tag $GITHUB_REF_NAME is not the version in pyproject.toml and $chart." >&2
            exit 1
          fi
          # A registry takes only lower-case names.
          {
            echo "VERSION=$version"
            echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}"
            echo "CHARTS=oci://$REGISTRY/${GITHUB_REPOSITORY,,}/charts"
          } >> "$GITHUB_ENV"

      - name: Package the chart
        run: |
          sed -i "s|^  repository: \"\"$|  repository: $IMAGE|" deploy/helm/karpweb/values.yaml
          helm lint --strict deploy/helm/karpweb
          helm package deploy/helm/karpweb --destination dist

      - name: Build the image and start it
        run: |
          docker buildx build --load --tag karpweb:trial .
          docker run --rm --entrypoint aws karpweb:trial --version
          docker run --detach --name trial --read-only --tmpfs /tmp --volume /data \
            --publish 127.0.0.1:8000:8000 karpweb:trial demo --host=
          curl --fail --retry 60 --retry-delay 3 --retry-all-errors --max-time 10 \
            http://127.0.0.1:8000/readyz || { docker logs trial; exit 1; }
          docker rm --force trial

      - name: Push the image and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker buildx build --push --platform linux/amd64,linux/arm64 --tag "$IMAGE:$VERSION" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          helm push "dist/karpweb-$VERSION.tgz" "$CHARTS"
          echo "helm install karpweb $CHARTS/karpweb --version $VERSION" \
            "-n karpweb --create-namespace --wait" >> "$GITHUB_STEP_SUMMARY"
