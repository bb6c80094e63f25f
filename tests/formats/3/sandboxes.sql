BEGIN TRANSACTION;
CREATE TABLE command_counts (sandbox TEXT PRIMARY KEY, count INTEGER NOT NULL) STRICT, WITHOUT ROWID;
INSERT INTO "command_counts" VALUES('s8af572e52fa561db',1);
INSERT INTO "command_counts" VALUES('s9b7cb62daf8d82bc',1);
INSERT INTO "command_counts" VALUES('se6e0e7a67f23f677',2);
CREATE TABLE images (
        workspace TEXT NOT NULL,
        shelf TEXT NOT NULL,
        key TEXT NOT NULL,
        stored_at_ms INTEGER NOT NULL,
        image TEXT NOT NULL,
        PRIMARY KEY (workspace, shelf, key)
    ) STRICT;
INSERT INTO "images" VALUES('default','snapshots','b24d6d33736ecd5604a4b17bc9c6481039fac362bb7df044ef1c10a2bfd21db6',1798567101715,'{"name":"ready","on_host":true,"layers":[{"id":"1d465101e677c536e882c640386a179f","bytes":37376}],"config":{"env":{},"workdir":null,"user":"sandbox-agent","entrypoint":[],"cmd":[],"shell":[],"labels":{},"exposed_ports":[]},"callers_id":1001,"created":{"secs_since_epoch":1798567101,"nanos_since_epoch":715329339},"digest":null,"source":["same","host"],"sharing":"private"}');
INSERT INTO "images" VALUES('red','images','52ff2090fb68e112f57fa09a7b3b86d932efd6a093c29e598bded08acd0c9955',1798567102020,'{"name":"tiny","on_host":false,"layers":[{"id":"ed8a76842ac7b9cecda1010fe3faf0458b4f4ba87083f83f3d1e59e87e047f42","bytes":32768},{"id":"7b70f6bdf9cf0490327b7754be4f5a8e1dc8e833579e6cc4fd4b3092c1545d58","bytes":16384},{"id":"3793738c17088e9150c208288ad1df8ff6bb535d6f1cc14328c6217756014ac7","bytes":86016}],"config":{"env":{},"workdir":null,"user":null,"entrypoint":[],"cmd":[],"shell":[],"labels":{},"exposed_ports":[]},"callers_id":0,"created":{"secs_since_epoch":1798567102,"nanos_since_epoch":4327747},"digest":null,"source":null,"sharing":"private"}');
INSERT INTO "images" VALUES('red','snapshots','5a9b9fc8e986cc2fc9439778b39f965ea4b55fa030548123d951986d386d4c70',1798567102123,'{"name":"silent","on_host":false,"layers":[{"id":"ed8a76842ac7b9cecda1010fe3faf0458b4f4ba87083f83f3d1e59e87e047f42","bytes":32768},{"id":"7b70f6bdf9cf0490327b7754be4f5a8e1dc8e833579e6cc4fd4b3092c1545d58","bytes":16384},{"id":"3793738c17088e9150c208288ad1df8ff6bb535d6f1cc14328c6217756014ac7","bytes":86016},{"id":"1eb651731df00290641cad1bfe913ccc","bytes":12288}],"config":{"env":{},"workdir":null,"user":"root","entrypoint":[],"cmd":[],"shell":[],"labels":{},"exposed_ports":[]},"callers_id":0,"created":{"secs_since_epoch":1798567102,"nanos_since_epoch":122570114},"digest":null,"source":["on-image","tiny"],"sharing":"private"}');
CREATE TABLE layer_uses (
        workspace TEXT NOT NULL,
        purpose TEXT NOT NULL,
        layer TEXT NOT NULL,
        bytes INTEGER NOT NULL,
        uses INTEGER NOT NULL,
        PRIMARY KEY (workspace, purpose, layer)
    ) STRICT, WITHOUT ROWID;
INSERT INTO "layer_uses" VALUES('default','private','1d465101e677c536e882c640386a179f',37376,1);
INSERT INTO "layer_uses" VALUES('red','private','1eb651731df00290641cad1bfe913ccc',12288,1);
INSERT INTO "layer_uses" VALUES('red','private','3793738c17088e9150c208288ad1df8ff6bb535d6f1cc14328c6217756014ac7',86016,3);
INSERT INTO "layer_uses" VALUES('red','private','7b70f6bdf9cf0490327b7754be4f5a8e1dc8e833579e6cc4fd4b3092c1545d58',16384,3);
INSERT INTO "layer_uses" VALUES('red','private','ed8a76842ac7b9cecda1010fe3faf0458b4f4ba87083f83f3d1e59e87e047f42',32768,3);
CREATE TABLE sandboxes (
        id TEXT PRIMARY KEY,
        workspace TEXT NOT NULL,
        name TEXT NOT NULL,
        memory_bytes INTEGER NOT NULL,
        disk_bytes INTEGER NOT NULL,
        image TEXT,
        record TEXT NOT NULL,
        UNIQUE (workspace, name)
    ) STRICT;
INSERT INTO "sandboxes" VALUES('se6e0e7a67f23f677','default','same',0,118111600640,NULL,'{"id":"se6e0e7a67f23f677","name":"same","workspace":"default","state":"stopped","settings":{"backend":"native","user":"sandbox-agent","sudo":false,"limits":{"memory_bytes":{"default":8589934592},"cpus":{"default":2.0},"tasks":{"default":4096},"disk":{"bytes":{"default":10737418240},"inodes":null},"home_disk":{"bytes":{"default":107374182400},"inodes":null}},"network":{"public":true,"allow":[],"deny":[]},"env":{},"id_variables":[],"life":{"keep":"home","deadlines":[],"wakes_on_use":false,"paused_at":null},"display_name":"Of default","tags":{"team":"default"},"published":{},"notes":{}},"created":{"secs_since_epoch":1798567101,"nanos_since_epoch":622927939},"updated":{"secs_since_epoch":1798567101,"nanos_since_epoch":622927939},"facts":{"backend":"native","layout":{"user":{"uid":1001,"gid":1001},"user_name":"sandbox-agent","home":"/home/sandbox-agent","workspace":"/workspace","scripts":"/run/scripts","temporary":null,"search_path":["/usr/local/sbin","/usr/local/bin","/usr/sbin","/usr/bin","/sbin","/bin","/usr/local/go/bin","/opt/arenite/bin"],"shell":"/bin/bash","workdir":null,"env":{}},"protections":[["namespaces","user, mount, PID, network, IPC, UTS and cgroup"],["system calls","a seccomp allow-list, and no_new_privs"],["ids","65,536 host ids of its own"],["files","the host''s /usr under a private overlay; nothing else of the host"],["limits","cgroup v1: memory, cpu, pids"],["disk","watched: a writer is killed past the limit, with a measured overshoot of 4 to 25 MiB, and up to 82 MiB among 20,000 files. The kernel enforces a limit that you set at creation, and any on a file system with quotas"]],"warnings":[],"guards":["watched","watched"],"can_snapshot":true,"home_is_layer":false,"one_id":false,"sudo":false,"unenforced":{"memory":false,"cpus":false,"tasks":false,"disk":false}},"started":{"secs_since_epoch":1798567101,"nanos_since_epoch":624384522},"error":null}');
INSERT INTO "sandboxes" VALUES('s8af572e52fa561db','default','limited',0,16777216,NULL,'{"id":"s8af572e52fa561db","name":"limited","workspace":"default","state":"stopped","settings":{"backend":"native","user":"sandbox-agent","sudo":false,"limits":{"memory_bytes":{"asked":67108864},"cpus":{"default":2.0},"tasks":{"default":4096},"disk":{"bytes":{"asked":8388608},"inodes":null},"home_disk":{"bytes":{"asked":8388608},"inodes":null}},"network":{"public":false,"allow":["example.com"],"deny":[]},"env":{"A":"1"},"id_variables":[],"life":{"keep":"all","deadlines":[{"timer":"idle","term":{"secs":3600,"nanos":0},"at":null,"then":"stop"}],"wakes_on_use":false,"paused_at":null},"display_name":null,"tags":{},"published":{"8000":"64bd9161bb2ba48eda4ca4810e15123f"},"notes":{}},"created":{"secs_since_epoch":1798567101,"nanos_since_epoch":731463623},"updated":{"secs_since_epoch":1798567101,"nanos_since_epoch":795076922},"facts":{"backend":"native","layout":{"user":{"uid":1001,"gid":1001},"user_name":"sandbox-agent","home":"/home/sandbox-agent","workspace":"/workspace","scripts":"/run/scripts","temporary":null,"search_path":["/usr/local/sbin","/usr/local/bin","/usr/sbin","/usr/bin","/sbin","/bin","/usr/local/go/bin","/opt/arenite/bin"],"shell":"/bin/bash","workdir":null,"env":{}},"protections":[["namespaces","user, mount, PID, network, IPC, UTS and cgroup"],["system calls","a seccomp allow-list, and no_new_privs"],["ids","65,536 host ids of its own"],["files","the host''s /usr under a private overlay; nothing else of the host"],["limits","cgroup v1: memory, cpu, pids"],["disk","a file system of its own"]],"warnings":[],"guards":["loop_image","loop_image"],"can_snapshot":true,"home_is_layer":false,"one_id":false,"sudo":false,"unenforced":{"memory":false,"cpus":false,"tasks":false,"disk":false}},"started":{"secs_since_epoch":1798567101,"nanos_since_epoch":732245660},"error":null}');
INSERT INTO "sandboxes" VALUES('s9b7cb62daf8d82bc','red','same',0,356515840,NULL,'{"id":"s9b7cb62daf8d82bc","name":"same","workspace":"red","state":"stopped","settings":{"backend":"native","user":"sandbox-agent","sudo":false,"limits":{"memory_bytes":{"default":268435456},"cpus":{"default":2.0},"tasks":{"default":4096},"disk":{"bytes":{"default":178257920},"inodes":null},"home_disk":{"bytes":{"default":178257920},"inodes":null}},"network":{"public":true,"allow":[],"deny":[]},"env":{},"id_variables":[],"life":{"keep":"home","deadlines":[],"wakes_on_use":false,"paused_at":null},"display_name":"Of red","tags":{"team":"red"},"published":{},"notes":{}},"created":{"secs_since_epoch":1798567101,"nanos_since_epoch":918554487},"updated":{"secs_since_epoch":1798567101,"nanos_since_epoch":918554487},"facts":{"backend":"native","layout":{"user":{"uid":1001,"gid":1001},"user_name":"sandbox-agent","home":"/home/sandbox-agent","workspace":"/workspace","scripts":"/run/scripts","temporary":null,"search_path":["/usr/local/sbin","/usr/local/bin","/usr/sbin","/usr/bin","/sbin","/bin","/usr/local/go/bin","/opt/arenite/bin"],"shell":"/bin/bash","workdir":null,"env":{}},"protections":[["namespaces","user, mount, PID, network, IPC, UTS and cgroup"],["system calls","a seccomp allow-list, and no_new_privs"],["ids","65,536 host ids of its own"],["files","the host''s /usr under a private overlay; nothing else of the host"],["limits","cgroup v1: memory, cpu, pids"],["disk","watched: a writer is killed past the limit, with a measured overshoot of 4 to 25 MiB, and up to 82 MiB among 20,000 files. The kernel enforces a limit that you set at creation, and any on a file system with quotas"]],"warnings":[],"guards":["watched","watched"],"can_snapshot":true,"home_is_layer":false,"one_id":false,"sudo":false,"unenforced":{"memory":false,"cpus":false,"tasks":false,"disk":false}},"started":{"secs_since_epoch":1798567101,"nanos_since_epoch":919487639},"error":null}');
INSERT INTO "sandboxes" VALUES('s2dfee58de22e9e04','red','on-image',0,356515840,'{"name":"tiny","on_host":false,"layers":[{"id":"ed8a76842ac7b9cecda1010fe3faf0458b4f4ba87083f83f3d1e59e87e047f42","bytes":32768},{"id":"7b70f6bdf9cf0490327b7754be4f5a8e1dc8e833579e6cc4fd4b3092c1545d58","bytes":16384},{"id":"3793738c17088e9150c208288ad1df8ff6bb535d6f1cc14328c6217756014ac7","bytes":86016}],"config":{"env":{},"workdir":null,"user":null,"entrypoint":[],"cmd":[],"shell":[],"labels":{},"exposed_ports":[]},"callers_id":0,"created":{"secs_since_epoch":1798567102,"nanos_since_epoch":4327747},"digest":null,"source":null,"sharing":"private"}','{"id":"s2dfee58de22e9e04","name":"on-image","workspace":"red","state":"stopped","settings":{"backend":"native","user":"root","sudo":false,"limits":{"memory_bytes":{"default":268435456},"cpus":{"default":2.0},"tasks":{"default":4096},"disk":{"bytes":{"default":178257920},"inodes":null},"home_disk":{"bytes":{"default":178257920},"inodes":null}},"network":{"public":true,"allow":[],"deny":[]},"env":{},"id_variables":[],"life":{"keep":"all","deadlines":[],"wakes_on_use":false,"paused_at":null},"display_name":null,"tags":{},"published":{},"notes":{}},"created":{"secs_since_epoch":1798567102,"nanos_since_epoch":38048561},"updated":{"secs_since_epoch":1798567102,"nanos_since_epoch":38048561},"facts":{"backend":"native","layout":{"user":{"uid":0,"gid":0},"user_name":"root","home":"/root","workspace":"/workspace","scripts":"/run/scripts","temporary":null,"search_path":["/usr/local/sbin","/usr/local/bin","/usr/sbin","/usr/bin","/sbin","/bin"],"shell":"/bin/sh","workdir":null,"env":{}},"protections":[["namespaces","user, mount, PID, network, IPC, UTS and cgroup"],["system calls","a seccomp allow-list, and no_new_privs"],["ids","65,536 host ids of its own"],["files","the host''s /usr under a private overlay; nothing else of the host"],["limits","cgroup v1: memory, cpu, pids"],["disk","watched: a writer is killed past the limit, with a measured overshoot of 4 to 25 MiB, and up to 82 MiB among 20,000 files. The kernel enforces a limit that you set at creation, and any on a file system with quotas"]],"warnings":[],"guards":["watched","watched"],"can_snapshot":true,"home_is_layer":true,"one_id":false,"sudo":false,"unenforced":{"memory":false,"cpus":false,"tasks":false,"disk":false}},"started":{"secs_since_epoch":1798567102,"nanos_since_epoch":39033070},"error":null}');
CREATE TABLE tokens (id TEXT PRIMARY KEY, token TEXT NOT NULL) STRICT;
INSERT INTO "tokens" VALUES('ta129e71bf8d8','{"id":"ta129e71bf8d8","workspace":"red","created":{"secs_since_epoch":1798567101,"nanos_since_epoch":858442791},"digest":"fe2e5717aba7e8a97ad4d4b94e03009be1f32097faf983d84708b0345197bd95"}');
CREATE TABLE workspaces (
        name TEXT PRIMARY KEY,
        quota TEXT NOT NULL DEFAULT '{}',
        sandboxes INTEGER NOT NULL DEFAULT 0,
        memory_bytes INTEGER NOT NULL DEFAULT 0,
        disk_bytes INTEGER NOT NULL DEFAULT 0
    ) STRICT, WITHOUT ROWID;
INSERT INTO "workspaces" VALUES('default','{}',2,0,118128377856);
INSERT INTO "workspaces" VALUES('red','{"sandboxes":4,"memory_bytes":1073741824,"disk_bytes":2147483648}',2,0,713031680);
CREATE TRIGGER sandbox_added AFTER INSERT ON sandboxes BEGIN
        UPDATE workspaces SET sandboxes = sandboxes + 1, memory_bytes = memory_bytes + NEW.memory_bytes,
            disk_bytes = disk_bytes + NEW.disk_bytes WHERE name = NEW.workspace;
    END;
CREATE TRIGGER sandbox_changed AFTER UPDATE ON sandboxes
    WHEN NEW.memory_bytes != OLD.memory_bytes OR NEW.disk_bytes != OLD.disk_bytes BEGIN
        UPDATE workspaces SET memory_bytes = memory_bytes + NEW.memory_bytes - OLD.memory_bytes,
            disk_bytes = disk_bytes + NEW.disk_bytes - OLD.disk_bytes WHERE name = NEW.workspace;
    END;
CREATE TRIGGER sandbox_removed AFTER DELETE ON sandboxes BEGIN
        UPDATE workspaces SET sandboxes = sandboxes - 1, memory_bytes = memory_bytes - OLD.memory_bytes,
            disk_bytes = disk_bytes - OLD.disk_bytes WHERE name = OLD.workspace;
        DELETE FROM command_counts WHERE sandbox = OLD.id;
    END;
COMMIT;
PRAGMA user_version = 4;
