//! Calls to a Hive metastore: Thrift's binary protocol on a plain socket. Each call blocks.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TInputProtocol, TMessageIdentifier, TMessageType, TOutputProtocol,
    TType,
};

use super::value::Value;
use crate::properties::misconfigured;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_ANSWER_BYTES: u64 = 256 << 20;
const USUAL_PORT: u16 = 9083;

/// An exception that a method declares, by its field in the result.
#[derive(Debug)]
pub(super) struct Exception {
    pub field: i16,
    pub message: String,
}

impl From<Exception> for io::Error {
    fn from(exception: Exception) -> Self {
        io::Error::other(format!("the metastore answered {}", icesweep_settings::quote(&exception.message)))
    }
}

pub(super) struct Client {
    servers: Vec<(String, u16)>,
    pub user: String,
    groups: Vec<Value>,
    socket: Option<BufReader<TcpStream>>,
}

impl Client {
    /// `ugi` is `user:group`.
    pub(super) fn new(uris: &str, ugi: Option<&str>) -> io::Result<Self> {
        let server = |uri: &str| {
            let url = url::Url::parse(uri.trim()).ok().filter(|url| url.scheme() == "thrift")?;
            Some((url.host_str()?.trim_matches(['[', ']']).to_owned(), url.port().unwrap_or(USUAL_PORT)))
        };
        let servers = uris.split(',').map(server).collect::<Option<_>>();
        let servers =
            servers.ok_or_else(|| misconfigured("its URI must be thrift://host:port, or several with commas"))?;
        let mut names = ugi.unwrap_or("icesweep").split(':');
        let user = names.next().unwrap_or_default().to_owned();
        Ok(Client { servers, user, groups: names.map(Value::from).collect(), socket: None })
    }

    /// For a call that does no harm twice: the server may have closed an idle connection.
    pub(super) fn ask(&mut self, method: &str, arguments: &Value) -> io::Result<Result<Value, Exception>> {
        let was_connected = self.socket.is_some();
        self.call(method, arguments)
            .or_else(|error| if was_connected { self.call(method, arguments) } else { Err(error) })
    }

    /// After an error, nothing shows whether the server did the work.
    pub(super) fn call(&mut self, method: &str, arguments: &Value) -> io::Result<Result<Value, Exception>> {
        let mut socket = self.socket.take().map_or_else(|| self.connect(), Ok)?;
        let outcome = exchange(&mut socket, method, arguments)?;
        self.socket = Some(socket);
        Ok(outcome)
    }

    fn connect(&self) -> io::Result<BufReader<TcpStream>> {
        let mut failure = io::Error::other("it has no address");
        for (host, port) in &self.servers {
            match self.open(host, *port) {
                Ok(socket) => return Ok(socket),
                Err(error) => {
                    failure = io::Error::other(format!("the metastore at {host}:{port} is unreachable: {error}"))
                }
            }
        }
        Err(failure)
    }

    fn open(&self, host: &str, port: u16) -> io::Result<BufReader<TcpStream>> {
        let connect = |outcome: io::Result<TcpStream>, address| {
            outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT))
        };
        let stream = (host, port).to_socket_addrs()?.fold(Err(ErrorKind::NotFound.into()), connect)?;
        stream.set_read_timeout(Some(READ_TIMEOUT))?;
        stream.set_write_timeout(Some(READ_TIMEOUT))?;
        stream.set_nodelay(true)?;
        let mut socket = BufReader::new(stream);
        let identity =
            Value::record([(1, self.user.as_str().into()), (2, Value::List(TType::String, self.groups.clone()))]);
        exchange(&mut socket, "set_ugi", &identity)??;
        Ok(socket)
    }
}

fn exchange(
    socket: &mut BufReader<TcpStream>,
    method: &str,
    arguments: &Value,
) -> io::Result<Result<Value, Exception>> {
    let broken = |error: thrift::Error| {
        let detail = match error {
            thrift::Error::Transport(error) => error.message,
            thrift::Error::Protocol(error) => format!("{} (Kerberos, SASL and TLS are not supported)", error.message),
            other => other.to_string(),
        };
        io::Error::other(format!("the call {method} failed: {detail}"))
    };
    let mut request = Vec::new();
    let mut output = TBinaryOutputProtocol::new(&mut request, true);
    output.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 1)).map_err(broken)?;
    arguments.write(&mut output).map_err(broken)?;
    socket.get_mut().write_all(&request)?;

    let mut input = TBinaryInputProtocol::new(socket.take(MAX_ANSWER_BYTES), true);
    let message = input.read_message_begin().map_err(broken)?;
    let result = Value::read(&mut input, TType::Struct, 0).map_err(broken)?;
    let message_of = |exception: &Value| exception.field(1).and_then(Value::text).unwrap_or_default().to_owned();
    match result {
        Value::Struct(mut fields) if message.message_type == TMessageType::Reply => Ok(match fields.pop_first() {
            None => Ok(Value::record([])),
            Some((0, value)) => Ok(value),
            Some((field, exception)) => Err(Exception { field, message: message_of(&exception) }),
        }),
        exception => Err(Exception { field: 0, message: message_of(&exception) }.into()),
    }
}
