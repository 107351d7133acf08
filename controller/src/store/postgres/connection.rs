//! Runs statements. Those whose result is not needed go out without waiting, so that a write costs few round trips.

use std::{collections::HashMap, error::Error, future::poll_fn, pin::Pin, sync::Arc, task::Poll};

use anyhow::Result;
use bytes::BytesMut;
use tokio_postgres::{
    Statement,
    types::{FromSql, IsNull, ToSql, Type, to_sql_checked},
};

use super::{Server, session::Session};
use crate::{
    store::value::{FromRow, ROWS_IN_PLACE, Row, Value},
    threads::heavy,
};

const MAX_UNANSWERED: usize = 256;

pub struct Connection {
    session: Arc<Session>,
    prepared: HashMap<String, Statement>,
    unanswered: Vec<Pin<Box<dyn Future<Output = Result<()>> + Send>>>,
}

impl Connection {
    pub async fn open(server: &Server) -> Result<Self> {
        Ok(Self { session: server.connect(None).await?.into(), prepared: HashMap::new(), unanswered: Vec::new() })
    }

    pub fn is_closed(&self) -> bool {
        self.session.client.is_closed()
    }

    async fn prepare(&mut self, text: &str) -> Result<Statement> {
        if let Some(statement) = self.prepared.get(text) {
            return Ok(statement.clone());
        }
        self.settle().await?;
        let statement = self.session.client.prepare(text).await?;
        self.prepared.insert(text.to_owned(), statement.clone());
        Ok(statement)
    }

    /// Returns the first failure among the statements that were sent ahead. The later ones only follow from it.
    pub async fn settle(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for answer in std::mem::take(&mut self.unanswered) {
            outcome = outcome.and(answer.await);
        }
        outcome
    }

    pub async fn script(&mut self, statements: &str) -> Result<()> {
        self.settle().await?;
        Ok(self.session.client.batch_execute(statements).await?)
    }

    /// Its failure shows in a later call.
    pub async fn send(&mut self, text: &str, values: Vec<Value>) -> Result<()> {
        if self.unanswered.len() >= MAX_UNANSWERED {
            self.settle().await?;
        }
        let (statement, session) = (self.prepare(text).await?, self.session.clone());
        let mut answer = Box::pin(async move { Ok(session.client.execute_raw(&statement, values).await.map(drop)?) });
        // The client sends each request at its first poll, in that order.
        match poll_fn(|context| Poll::Ready(answer.as_mut().poll(context))).await {
            Poll::Ready(outcome) => return outcome,
            Poll::Pending => self.unanswered.push(answer),
        }
        Ok(())
    }

    pub async fn change(&mut self, text: &str, values: Vec<Value>) -> Result<bool> {
        let (statement, session) = (self.prepare(text).await?, self.session.clone());
        let (earlier, count) = tokio::join!(self.settle(), session.client.execute_raw(&statement, values));
        earlier.and_then(|()| Ok(count? > 0))
    }

    pub async fn select<T: FromRow>(&mut self, text: &str, values: Vec<Value>) -> Result<Vec<T>> {
        let (statement, session) = (self.prepare(text).await?, self.session.clone());
        let values: Vec<_> = values.iter().map(|value| value as &(dyn ToSql + Sync)).collect();
        let (earlier, rows) = tokio::join!(self.settle(), session.client.query(&statement, &values));
        earlier?;
        let read = |row: tokio_postgres::Row| {
            let columns = (0..row.len()).map(|index| row.try_get(index)).collect::<Result<Vec<Value>, _>>()?;
            Row(columns.into_iter()).take()
        };
        let rows = rows?;
        let is_long = rows.len() > ROWS_IN_PLACE;
        let read_all = || rows.into_iter().map(read).collect();
        if is_long { heavy(read_all) } else { read_all() }
    }
}

type Fault = Box<dyn Error + Sync + Send>;

impl ToSql for Value {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Result<IsNull, Fault> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(wanted, out),
            Self::Text(text) => text.to_sql_checked(wanted, out),
            Self::Blob(bytes) => bytes.to_sql_checked(wanted, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(given: &Type, raw: &[u8]) -> Result<Self, Fault> {
        Ok(match *given {
            Type::INT8 => Self::Integer(i64::from_sql(given, raw)?),
            Type::BOOL => Self::Integer(bool::from_sql(given, raw)?.into()),
            Type::TEXT => Self::Text(String::from_sql(given, raw)?),
            Type::BYTEA => Self::Blob(raw.to_vec()),
            _ => return Err(format!("a column has the type {given}").into()),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, Fault> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
