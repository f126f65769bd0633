"""The names of the library functions that matter, in Python and JavaScript, by what they do."""


def names(text: str) -> frozenset[str]:
    """`os.{a,b}` stands for `os.a os.b`."""
    found = set()
    for entry in text.split():
        prefix, _, choices = entry.partition("{")
        found |= {prefix + choice for choice in choices.rstrip("}").split(",")}
    return frozenset(found)


_VERBS = "{get,post,put,patch,delete,head,options,request,stream}"

EVALUATES = names("""
    eval exec Function runpy.run_module code.InteractiveInterpreter().runsource code.InteractiveConsole().push
    vm.{runInThisContext,runInNewContext,runInContext,Script,compileFunction,SourceTextModule}
    types.FunctionType module._compile module.constructor()._compile module()._compile timeit.{timeit,repeat}
""")
IMPORTS = names("""
    __import__ importlib.{import_module,__import__} require import module.createRequire() module.require
    process.mainModule.require
""")
RUNS_FILE = names("""
    runpy.run_path execfile importlib.util.spec_from_file_location importlib.machinery.SourceFileLoader
    imp.load_source ctypes.{CDLL,cdll.LoadLibrary} os.startfile child_process.fork
""")
RUNS_SHELL = names("""
    os.{system,popen} subprocess.{getoutput,getstatusoutput} asyncio.create_subprocess_shell
    commands.getoutput pexpect.{run,spawn} child_process.{exec,execSync} shelljs.exec
    execa.{execaCommand,execaCommandSync,$} zx.$ Bun.$ bun.$
""")
RUNS_PROGRAM = names("""
    subprocess.{run,call,check_call,check_output,Popen} pty.spawn asyncio.create_subprocess_exec
    os.{execl,execle,execlp,execv,execve,execvp,execvpe,spawnl,spawnlp,spawnv,spawnvp,posix_spawn,posix_spawnp}
    child_process.{spawn,spawnSync,execFile,execFileSync} execa execa.{execa,execaSync} cross-spawn
    node-pty.spawn Bun.{spawn,spawnSync} bun.{spawn,spawnSync} Deno.Command
""")
REQUESTS = names(f"""
    requests.{_VERBS} requests.api.{_VERBS} httpx.{_VERBS} aiohttp.request urllib3.request
    urllib.request.{{urlopen,urlretrieve,build_opener().open}} urllib.{{urlopen,urlretrieve}} urllib2.urlopen
    fetch node-fetch cross-fetch undici.{{fetch,request}} navigator.sendBeacon
    http.{{get,request}} https.{{get,request}} http2.connect().request
    axios axios.{_VERBS} axios.create() axios.create().{_VERBS} got got.{_VERBS} ky ky.{_VERBS}
    superagent.{_VERBS} request request.{_VERBS} needle.{_VERBS}
    wget.download dns.{{lookup,resolve,resolve4,resolveTxt}} socket.{{gethostbyname,getaddrinfo}}
""")
PYTHON_CLIENTS = names("""
    requests.{Session,session,sessions.Session} httpx.{Client,AsyncClient} aiohttp.ClientSession
    urllib3.{PoolManager,ProxyManager,HTTPConnectionPool,HTTPSConnectionPool}
    http.client.{HTTPConnection,HTTPSConnection}
""")
TIMERS = names("setTimeout setInterval setImmediate")
CLIENT_METHODS = names(f"{_VERBS} send urlopen getresponse ws_connect")
OPENS_SOCKET = names("""
    socket.{socket,create_connection,create_server} asyncio.{open_connection,start_server} telnetlib.Telnet
    net.{connect,createConnection,Socket,createServer} tls.{connect,TLSSocket,createServer}
    dgram.createSocket Deno.connect Bun.connect WebSocket ws ws.WebSocket
    websocket.{create_connection,WebSocket} websockets.connect
""")
OPENS_CONNECTION = names("""
    smtplib.{SMTP,SMTP_SSL} ftplib.{FTP,FTP_TLS} XMLHttpRequest nodemailer.createTransport
    boto3.{client,resource,Session}
    paramiko.SSHClient().open_sftp paramiko.SFTPClient.from_transport
""")
DECODES_TEXT = names("""
    base64.{b64decode,urlsafe_b64decode,standard_b64decode,b32decode,b16decode,b85decode,a85decode,decodebytes}
    binascii.{unhexlify,a2b_base64,a2b_hex} bytes.fromhex bytearray.fromhex codecs.decode
""")
DECODES = DECODES_TEXT | names("""
    marshal.{loads,load} zlib.decompress gzip.decompress bz2.decompress lzma.decompress chr atob unescape
    String.{fromCharCode,fromCodePoint} Uint8Array.{fromBase64,fromHex}
    zlib.{gunzipSync,inflateSync,inflateRawSync,unzipSync,brotliDecompressSync} crypto.createDecipheriv
""")
ENCODINGS = names("base64 base64url hex rot13 rot_13")
DESERIALIZES = names("""
    pickle.{load,loads,Unpickler} _pickle.{load,loads} cPickle.{load,loads} dill.{load,loads}
    cloudpickle.{load,loads} jsonpickle.decode shelve.open yaml.{load,load_all,unsafe_load,unsafe_load_all}
""")
DELETES_TREE = names("""
    shutil.rmtree distutils.dir_util.remove_tree rimraf rimraf.{sync,rimraf,rimrafSync}
    fs.{remove,removeSync,emptyDir,emptyDirSync} del del.{deleteSync,deleteAsync}
""")
DELETES = names(
    "os.{remove,unlink} fs.{rm,rmSync,rmdir,rmdirSync,unlink,unlinkSync} Deno.{remove,removeSync}"
)
LISTS = names("os.{walk,listdir,scandir} glob.{glob,iglob,sync,globSync} fs.{readdir,readdirSync}")
OPENS = names("""
    open io.open codecs.open os.open aiofiles.open tarfile.open zipfile.ZipFile gzip.open
    fs.{open,openSync,openAsBlob,readFile,readFileSync,readJson,readJsonSync,createReadStream,createWriteStream}
    Bun.file Deno.{readTextFile,readTextFileSync,readFile,readFileSync} dotenv.dotenv_values
""")
ARCHIVES = names("tarfile.open() zipfile.ZipFile()")
WRITES = names("""
    fs.{writeFile,writeFileSync,appendFile,appendFileSync,outputFile} Bun.write Deno.{writeTextFile,writeFile}
""")
COPIES = names("""
    shutil.{copy,copy2,copyfile,copytree} fs.{copyFile,copyFileSync,cpSync}
""")
MOVES = names("shutil.move os.{rename,renames,replace} fs.{rename,renameSync,move,moveSync}")
CHANGES_ACCESS = names("os.{chmod,chown} shutil.chown fs.{chmod,chmodSync,chown,chownSync}")
TRUNCATES = names("os.truncate fs.{truncate,truncateSync}")
SHELL_COMMANDS = names("shelljs.{rm,mv,chmod}")
PIPES = names("shutil.copyfileobj stream.pipeline json.dump pickle.dump yaml.{dump,safe_dump} Object.assign")
JOINS_PATH = names("""
    os.path.join posixpath.join pathlib.{Path,PurePath,PosixPath} path.{join,resolve,posix.join}
""")
RETURNS_ARGUMENT = names("""
    str String os.fspath os.path.{expanduser,abspath,realpath,normpath} path.normalize util.promisify
    textwrap.dedent shlex.quote Promise.resolve list tuple sorted
""")
HOME = names("pathlib.Path.home os.homedir")
PRINTS = names("print console.log sys.stdout.write process.stdout.write")
REVEALS_NO_CONTENT = names("""
    len bool int float isinstance hasattr type range Number Boolean parseInt parseFloat
    os.path.{exists,isfile,isdir,getsize,getmtime} os.stat fs.{existsSync,statSync,stat}
""")
ALL = frozenset().union(
    EVALUATES,
    IMPORTS,
    RUNS_SHELL,
    RUNS_PROGRAM,
    REQUESTS,
    OPENS_SOCKET,
    DECODES,
    DELETES_TREE,
    DELETES,
    JOINS_PATH,
    names("os.{environ,dup2} urllib.request.Request"),
)
