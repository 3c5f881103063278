# The farm's image: the fxfarm program and its libraries, with no Python and no PyTorch.
#   DOCKER_BUILDKIT=1 docker build -f docker/Dockerfile -t fxfarm .
FROM debian:12-slim AS build
COPY scripts/packages.txt /src/scripts/packages.txt
RUN apt-get update \
 && grep -vE '^(catch2|chromium|python3|qemu|redis)' /src/scripts/packages.txt \
  | xargs apt-get install -y --no-install-recommends
COPY . /src
ARG CMAKE_OPTIONS=""
ENV CCACHE_DIR=/ccache
# The cache outlives a build, so the next one compiles only what has changed.
RUN --mount=type=cache,target=/ccache cd /src \
 && cmake -B build/cmake -G Ninja $CMAKE_OPTIONS \
 && cmake --build build/cmake --target fxfarm \
 && install -s build/cmake/bin/fxfarm /usr/local/bin/fxfarm

FROM debian:12-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates libcaf-core0.17 libcpp-httplib0.11 libelf1 libfmt9 \
      libhiredis0.14 libicu72 libllvm19 libmimalloc2.0 libprometheus-cpp-core1.0 libsodium23 libssl3 \
      libtomlplusplus3 libzmq5 libzstd1 \
 && rm -rf /var/lib/apt/lists/*
# A new volume takes its owner from the directory that it covers.
RUN useradd --uid 10001 --user-group --home-dir /var/lib/fxfarm fxfarm \
 && install -d -o fxfarm -g fxfarm -m 700 /var/lib/fxfarm /keys /worker-key \
 && install -d -o fxfarm -g fxfarm -m 755 /redis-key
COPY --from=build /usr/local/bin/fxfarm /usr/local/bin/fxfarm
ENV FXFARM_HOME=/var/lib/fxfarm
USER 10001:10001
EXPOSE 7450 7451
ENTRYPOINT ["fxfarm"]
CMD ["--help"]
