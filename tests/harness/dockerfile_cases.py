"""Small Dockerfiles that Arenite and BuildKit must build alike. `builders.Case` has their context."""

import bz2
import gzip
import lzma
import tarfile

from .builders import Case
from .images import entry, file, folder, hard_link, symlink, tar

ARCHIVE = tar(
    folder(".", 0o700),
    folder("pack", 0o750, uid=12, gid=34),
    file("pack/tool", "tool", mode=0o4755, uid=12, gid=34),
    hard_link("pack/again", "pack/tool", mode=0o4755, uid=12, gid=34),
    symlink("pack/link", "../nowhere", uid=5),
    entry("pack/pipe", tarfile.FIFOTYPE, mode=0o640),
    file("implied/deep/file", "deep"),
)
# BuildKit adds some for its own tracing.
LIST_VARIABLES = "env | grep -v -e ^OTEL_ -e ^TRACE | sort"
PACKED = {"p.tar": ARCHIVE}

MAKER = """FROM base AS maker
RUN mkdir -p /out/sub /out/none && cd /out && echo 1 > one && echo 2 > sub/two.md \\
 && ln one hard && ln -s one soft \\
 && ln -s /out/sub abs && chown -h 12:34 one sub soft && chmod 2750 sub && chmod 4711 one
FROM base
"""


def ignoring(*lines: str) -> Case:
    return Case("COPY . /out", {".dockerignore": "\n".join(lines)})


# Debian 12's Docker can build these.
CLASSIC = {
    # Variables and settings
    "env forms": Case('ENV A=1 B="two words" C=a\\ b D=\'$A\' E=$A\nENV F the  "rest" $A\nENV A=2 G=$A'),
    "defaults": Case("ENV E= S=s\nENV V=${E:-a}${S:-b}${N:-c}${E:+d}${S:+e}${N:-${S:+x$S}} W=$1x$$y$"),
    "required variable": Case("ENV V=${UNSET:?needed}", fails=True),
    "continuations": Case("ENV A=one\\\ntwo \\  \n  # comment\n\n  B=2\n# comment \\\nENV C=3"),
    "escape directive": Case("# escape=`\nFROM base\nENV A=C:\\dir `\n B=`$x"),
    "arg after env": Case("ENV X=env\nARG X=arg\nENV V=$X\nRUN echo $X > /out"),
    "env after arg": Case("ARG X=arg\nENV X=env\nRUN echo $X > /out", arguments={"X": "given"}),
    "global args": Case(
        "ARG B=base G=1\nARG H=${G}2\nFROM $B\nENV BEFORE=$G\nARG G\nARG H\nARG TARGETOS\n"
        "ENV V=$G$H$TARGETOS",
        arguments={"G": "x"},
    ),
    "a step's variables": Case(
        f"ARG A=1\nARG UNSET\nRUN {LIST_VARIABLES} > /env\nUSER app\nRUN {LIST_VARIABLES} > /tmp/env\n"
        f"USER 4321\nRUN {LIST_VARIABLES} > /tmp/other"
    ),
    "platform": Case("ARG P=linux\nFROM --platform=$BUILDPLATFORM base AS a\nFROM --platform=$P a"),
    "labels and ports": Case(
        'ARG P="81 82/UDP"\nLABEL a=1 "b c"="d e"\nLABEL base no\nEXPOSE 80 $P 90-92/tcp 80'
    ),
    "entrypoint drops the base's cmd": Case('ENTRYPOINT ["echo", "$A"]'),
    "entrypoint keeps its stage's cmd": Case('CMD ["a"]\nSHELL ["/bin/ash", "-ec"]\nENTRYPOINT echo $A'),
    "empty entrypoint": Case('FROM base AS a\nENTRYPOINT ["x"]\nFROM a\nENTRYPOINT []\nCMD [not json]'),
    "recorded settings": Case(
        'ARG V=/v\nVOLUME $V /w\nVOLUME ["/x y"]\nSTOPSIGNAL SIGRTMIN+3\n'
        "HEALTHCHECK --interval=1m30s --timeout=500ms --start-period=2s --retries=4 CMD true || exit 1"
    ),
    "health check none": Case('FROM base AS a\nHEALTHCHECK CMD ["true"]\nFROM a\nHEALTHCHECK NONE'),
    "triggers are recorded": Case("ONBUILD RUN echo $A > /x\nONBUILD copy a.txt /"),
    # Steps
    "a step sees only its image": Case("RUN ls -A / /home /tmp /root > /tmp/seen"),
    "workspace": Case("COPY dir /src\nRUN mv /src /workspace && mkdir /var /run"),
    "workdir's owner": Case("USER app\nWORKDIR /workspace/a\nWORKDIR b/../c\nRUN touch x\nWORKDIR /tmp"),
    "no user is added": Case("USER user\nRUN true", fails=True),
    "removals": Case("COPY dir /d\nRUN rm -r /d/sub /bin/vi && mv /d /e && mkdir /d && ln /e/e /d/h"),
    # COPY
    "destinations": Case(
        "WORKDIR /w\nCOPY a.txt x\nCOPY a.txt n/e/w/\nCOPY a.txt .\nCOPY b.txt n\nCOPY a.txt ../up/"
    ),
    "folders": Case("COPY dir /new/deep\nCOPY dir/ empty /home/app\nCOPY empty /none"),
    "merging folders": Case("RUN mkdir -p /o/sub && chown -R app /o && touch /o/sub/old\nCOPY dir /o"),
    "wildcards": Case("COPY *.txt /a/\nCOPY d?r/* /b/\nCOPY [^a].txt [!a].txt none* /d/\nCOPY ru* /e"),
    "source links": Case("COPY soft /a\nCOPY dirlink /b\nCOPY dirlink/up so* /c/\nCOPY ../../a.txt /d"),
    "destination links": Case(
        "RUN mkdir /real && ln -s real /l && ln -s /made/x /broken\nCOPY a.txt /l\nCOPY dir /l/\n"
        "COPY b.txt /broken/"
    ),
    "chown": Case(
        "COPY --chown=app dir /a/b\nCOPY --chown=7 a.txt /c/\nCOPY --chown=app:staff a.txt /tmp/d/e"
    ),
    "chmod": Case("COPY --chmod=640 a.txt /a\nCOPY --chmod=755 b.txt /tmp/\nCOPY --chmod=700 dir /tmp"),
    "json form": Case('ARG N=a\nCOPY ["$N.txt", "c d", "/e f/"]', {"c d": ""}),
    "missing source": Case("COPY absent /", fails=True),
    # Ignore files
    "ignore names": ignoring("# a.txt", " *.txt ", "/dir/sub/", "./.env", "../run.sh", "Docker*"),
    "ignore at any depth": ignoring("**/*.txt", "**/sub/**", "!**/f.txt"),
    "ignore exceptions": ignoring("*", "!dir/sub/f.txt", "!*.txt", "b*"),
    "ignored source": Case("COPY .env /", {".dockerignore": ".e?v"}, fails=True),
    "the dockerfile's own ignore file": Case(
        "COPY . /app", {"Dockerfile.dockerignore": ".env", ".dockerignore": "a.txt"}
    ),
    # ADD
    "add an archive": Case("ADD p.tar /x\nCOPY p.tar /y", PACKED),
    "add compressed": Case(
        "ADD p.gz /gz/\nADD p.bz2 /bz2\nADD p.xz a.txt text.gz /xz/",
        {
            "p.gz": gzip.compress(ARCHIVE, mtime=0),
            "p.bz2": bz2.compress(ARCHIVE),
            "p.xz": lzma.compress(ARCHIVE),
            "text.gz": gzip.compress(b"no archive" * 99, mtime=0),
        },
    ),
    "add over files": Case(
        "RUN mkdir -p /x/pack/tool && touch /x/pack/tool/a /x/pack/old\nADD *.tar /x", PACKED
    ),
    # Stages
    "copy from a stage": Case(
        MAKER + "COPY --from=maker /out /all\nCOPY --from=0 --chown=9 out/abs /out/so* /some/"
    ),
    "copy from an image": Case("COPY --from=base /etc/passwd /home /copied/"),
    "a stage on a stage": Case("FROM base AS A\nARG X=1\nENV Y=2\nWORKDIR /w\nFROM a\nRUN echo $X$Y > out"),
    "unneeded stages": Case(
        "FROM base AS broken\nRUN false\nFROM base AS wanted\nCOPY a.txt /\nFROM broken", target="wanted"
    ),
    "from scratch": Case("FROM scratch AS files\nCOPY dir /d\nFROM base\nCOPY --from=files / /out"),
    "a later stage": Case("FROM base AS a\nCOPY --from=b /bin/sh /x\nFROM a AS b", fails=True),
    # Mounts
    "bind the context": Case("RUN --mount=target=/tmp cp -a /tmp/dir /kept && ! touch /tmp/x"),
    "bind a stage": Case(
        MAKER
        + "RUN --mount=from=maker,source=/out,target=/tmp,rw rm /tmp/hard && ls -n /tmp | cut -c -10 > /seen"
    ),
    "tmpfs": Case("RUN --mount=type=tmpfs,target=/home touch /home/x && ls /home > /seen"),
    "secret": Case(
        "RUN --mount=type=secret,id=key,target=/tmp/k,uid=7 md5sum /tmp/k > /o && stat -c "
        "'%a %u' /tmp/k >> /o",
        secret="hush-hush",
    ),
}

# These need a recent BuildKit, so the tests go by its recorded results.
RECENT = {
    "patterns in variables": Case(
        "ENV P=a/b.tar.gz E=\nENV A=${P#*.} B=${P##*.} C=${P%.*} D=${P%%.*} F=${P/./-} "
        "G=${P//[.]/-} H=${P//?a/_} "
        "I=${E-x}${N-y}${E+z}"
    ),
    "several args": Case(
        "FROM base AS last\nARG A=1 B=${A}2 TARGETSTAGE TARGETVARIANT\nENV V=$B$TARGETSTAGE"
    ),
    "proxies": Case(
        f"ENV no_proxy=env\nRUN {LIST_VARIABLES} > /env", arguments={"http_proxy": "a", "NO_PROXY": "b"}
    ),
    "start interval": Case('HEALTHCHECK --start-interval=3s CMD ["a", "b"]'),
    "triggers run": Case(
        "FROM base AS tools\nCOPY run.sh /\nFROM base AS parent\nONBUILD COPY --from=tools /run.sh /t\n"
        "ONBUILD RUN <<E\necho 1 >> /count\nE\nFROM parent AS child\nFROM child"
    ),
    "run a document": Case("ARG A=1\nRUN <<EOF\necho $A > /a\n# kept\necho '\\' >> /a\nEOF"),
    "run a script": Case('RUN <<-EOF\n\t#!/bin/awk -f\n\tBEGIN { print 1 > "/a" }\n\tEOF'),
    "documents as input": Case(
        "ENV A=1\nRUN cat <<A > /a && cat <<-'B' > /b && cat << C > /c\n$A\nA\n\t$A\n\tB\nc\nC"
    ),
    "copy documents": Case(
        'ARG A=1\nCOPY <<EOF /a\n\'$A\' "${A}" \\$A \\x\nEOF\nCOPY --chmod=755 <<-"X" <<Y a.txt /d/\n'
        "\t$A\n\tX\nY"
    ),
    "link": Case(
        "RUN ln -s /home /l\nCOPY --link a.txt /l/\nCOPY --link --chown=5 dir /home/app/x\n"
        "COPY --link b.txt /tmp/"
    ),
    "link from a stage": Case(MAKER + "COPY --link --from=maker /out /o"),
    "parents": Case(
        "COPY --parents dir/sub/f.txt a.txt /a/\nCOPY --parents dir/./sub /b\nCOPY --parents **/*.txt /c/"
    ),
    "parents from a stage": Case(MAKER + "COPY --from=maker --parents /out/./**/*.md /out/one /p/"),
    "exclude": Case(
        "COPY --exclude=*.txt --exclude=**/*.key . /a\nCOPY --exclude=sub --exclude=!sub/f* dir /b\n"
        "COPY --exclude=a* *.txt /c/"
    ),
    "symbolic modes": Case("COPY --chmod=u=rwX,go=rX . /a\nCOPY --chmod=+x,o-r,g=u b.txt /b/"),
    "a mode for new folders": Case("COPY --chmod=750 a.txt /a/b/c\nCOPY --chmod=700 dir /d"),
    "add with an owner": Case("ADD --chown=app --chmod=600 p.tar /x/y\nADD --unpack=false p.tar /z/", PACKED),
    "a dot names a folder": Case("COPY a.txt /new/."),
    "two stars in a source": Case("COPY **/*.txt /c/"),
    "set-id bits and pipes": Case(
        "FROM base AS a\nRUN mkfifo /tmp/p\nFROM base\nCOPY --from=a /tmp /t\nCOPY --chmod=4755 a.txt /"
    ),
    "an empty wildcard": Case("COPY none* /x/"),
    "an exception for a folder": ignoring("**/*.key", "!dir"),
    "two stars in a name": ignoring("**.txt", "d**e", "[!.]env"),
    "an empty ignore file of its own": Case(
        "COPY . /a", {"Dockerfile.dockerignore": "", ".dockerignore": ".env"}
    ),
    "mount points go": Case(
        "WORKDIR /w\nRUN --mount=source=a.txt,target=x/y/a --mount=type=tmpfs,target=/t/u "
        "--mount=type=secret,id=key "
        "--mount=type=secret,id=absent --mount=type=ssh cp x/y/a x/ && ls /run/secrets > seen",
        secret="hush-hush",
    ),
    "nested mounts": Case(
        "RUN --mount=type=tmpfs,target=/s/dir --mount=target=/s "
        "--mount=from=base,target=/b ls /s/dir /s /b > /seen"
    ),
    "cache": Case(
        "RUN --mount=type=cache,target=/c,id=one,uid=7,mode=700 stat -c '%a %u' /c > /seen && echo 1 > /c/a\n"
        "RUN --mount=type=cache,target=/d,id=one,uid=7,mode=700,sharing=locked cp /d/a /kept"
    ),
    "a seeded cache": Case(MAKER + "RUN --mount=type=cache,from=maker,source=/out,target=/c ls /c > /seen"),
    "secret as a variable": Case(
        "RUN --mount=type=secret,id=key,env=K --mount=type=secret,id=no,env=N echo ${#K} "
        "${N-unset} > /o; ls / >> /o",
        secret="hush-hush",
    ),
    "required secret": Case("RUN --mount=type=secret,id=key,required true", fails=True),
    "no network": Case("RUN --network=none ip route > /routes"),
}
