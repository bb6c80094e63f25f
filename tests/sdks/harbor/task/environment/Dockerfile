FROM debian-for-harbor
WORKDIR /app
COPY numbers .
RUN echo 30 >> numbers
