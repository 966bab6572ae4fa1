FROM python:3.13-slim AS build
COPY pyproject.toml README.md /source/
COPY machinery /source/machinery
COPY processors /source/processors
COPY proto /source/proto
COPY thrift /source/thrift
RUN python -m venv /opt/machinery && /opt/machinery/bin/pip install --no-cache-dir "/source[postgres]"

FROM python:3.13-slim
COPY --from=build /opt/machinery /opt/machinery
RUN useradd --system --uid 10001 machinery && install -d -o machinery -m 700 /data
USER 10001
WORKDIR /data
VOLUME /data
# It listens on all addresses, so it will not start without an access file or --insecure.
ENV PATH=/opt/machinery/bin:$PATH MACHINERY_HOST=0.0.0.0
EXPOSE 9090 9091 8022
ENTRYPOINT ["machinery"]
CMD ["serve"]
