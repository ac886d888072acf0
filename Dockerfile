FROM python:3.11-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv --without-pip /opt/venv
RUN python -m pip --python /opt/venv install --no-cache-dir --constraint requirements.lock .

FROM python:3.11-slim
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
# A number, since the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["scalegate"]
CMD ["run"]
