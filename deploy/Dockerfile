# From the repository's root: docker build --file deploy/Dockerfile --tag tiebreak .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY client client
COPY server server
RUN python -m venv /opt/tiebreak \
 && /opt/tiebreak/bin/pip install --no-cache-dir --constraint constraints.txt '.[postgres]'

FROM python:3.11-slim
COPY --from=build /opt/tiebreak /opt/tiebreak
RUN useradd --uid 10001 --create-home tiebreak \
 && install --directory --owner tiebreak --mode 700 /data /credentials
ENV PATH=/opt/tiebreak/bin:$PATH \
    NUMBA_CACHE_DIR=/home/tiebreak/kernels \
    TIEBREAK_DB=/data/tiebreak.db \
    TIEBREAK_CREDENTIALS=/credentials \
    TIEBREAK_CERTIFICATE=/credentials/certificate.pem
USER 10001
# Compile the numerical kernels now, so that no start has to.
RUN python -c "from tiebreak_server.adaptive.engine import warm_up; warm_up()"
VOLUME ["/data", "/credentials"]
EXPOSE 50051 8050
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s CMD ["tiebreak", "health"]
ENTRYPOINT ["tiebreak"]
CMD ["serve", "--host", "0.0.0.0", "--http-port", "8050"]
