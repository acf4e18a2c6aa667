//! What all clients together can make the server hold.

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::{HTTP1, LIMIT, MOST_CONNECTIONS, Running, last_words, pass, soon};

#[tokio::test]
async fn large_bodies_share_a_cap_that_leaves_small_ones_room() {
    let server = Running::start().await;
    let all_but_a_byte =
        format!("POST /echo HTTP/1.1\r\ncontent-length: {LIMIT}\r\n\r\n") + &" ".repeat(LIMIT - 1);
    let mut streams = Vec::new();
    for _ in 0..6 {
        let mut stream = server.stream(HTTP1).await;
        stream.write_all(all_but_a_byte.as_bytes()).await.unwrap();
        stream.flush().await.unwrap();
        streams.push(stream);
    }
    let replies = streams.iter_mut().map(async |stream| {
        let mut reply = vec![0; 1000];
        let length = stream.read(&mut reply).await.unwrap();
        String::from_utf8_lossy(&reply[..length]).into_owned()
    });
    let reply = soon(replies.collect::<FuturesUnordered<_>>().next()).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 429") && reply.contains("retry-after: 1"), "{reply}");
    assert_eq!(server.client(HTTP1).await.echo("1").await.body(), "1");

    drop(streams);
    pass(11).await;
    let mut client = server.client(HTTP1).await;
    for _ in 0..6 {
        assert_eq!(client.echo(" ".repeat(LIMIT - 1) + "1").await.body(), "1");
    }
}

#[tokio::test]
async fn past_the_most_connections_the_one_that_has_been_quiet_longest_makes_way() {
    let server = Running::start().await;
    let (mut busy, mut quiet) = (server.client(HTTP1).await, server.stream(HTTP1).await);
    quiet.write_all(b"GET /certified HTTP/1.1\r\n\r\n").await.unwrap();
    quiet.read_u8().await.unwrap();
    let mut flood = Vec::new();
    for nth in 0..MOST_CONNECTIONS {
        flood.push(TcpStream::connect(server.address).await.unwrap());
        if nth % 10 == 0 {
            assert_eq!(busy.echo("1").await.body(), "1");
        }
    }
    last_words(quiet).await;
    assert_eq!(busy.echo("1").await.body(), "1");
    assert_eq!(server.client(HTTP1).await.echo("1").await.body(), "1");
}
